columns: {a: string, b: string}
rows: [["1", "2"]]
suspicious: {4: The header is repeated}
