columns: {id: integer, name: string}
rows: [["1", null], ["2", Zoë]]
lines: [1, 3]
extra: [age]
