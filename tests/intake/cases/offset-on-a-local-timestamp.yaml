columns: {t: timestamp_local}
rows: [[null]]
mistyped: {2: has an offset}
