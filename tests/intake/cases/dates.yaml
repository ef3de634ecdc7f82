columns: {d: date}
rows: [[null], [null], [null], ["2026-10-01"]]
mistyped: {2: not a date, 3: not a date, 4: two-digit year}
