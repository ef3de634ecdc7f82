columns: {id: integer, name: string}
rows: [["2", Zoë]]
broken: {2: follows a closing quote}
