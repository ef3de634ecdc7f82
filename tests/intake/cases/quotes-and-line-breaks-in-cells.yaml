columns: {id: integer, name: string}
rows: [["1", '5" disk'], ["2", "say \"hi\",\r\n\r\nthen go"], [null, " padded "]]
lines: [2, 3, 6]
mistyped: {6: not a number}
