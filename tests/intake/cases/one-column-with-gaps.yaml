columns: {n: integer}
rows: [["1"], ["2"], ["3"]]
suspicious: {3: may be rows}
