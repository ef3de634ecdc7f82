columns: {t: timestamp}
rows: [["2024-03-01 09:00:00.500000+00:00"], ["2024-03-01 09:00:00+00:00"], [null]]
mistyped: {4: names a time zone}
