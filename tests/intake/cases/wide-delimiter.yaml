columns: {id: integer, name: string}
settings: {delimiter: §}
rows: [["1", a§b]]
