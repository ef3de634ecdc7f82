columns: {n: number}
rows: [[null], ["8.39459"], ["1000.0"]]
mistyped: {2: not a finite number}
