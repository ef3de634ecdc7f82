columns: {id: integer, name: string}
broken: {1: "Columns 2 and 3 are both 'name'"}
