columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë]]
lines: [3, 4]
detected: {records: result.people}
suspicious: {1: more pages}
