columns: {id: integer, name: string}
rows: [["1", "Ann\n2,Bo\n3,Cy"]]
suspicious: {2: hold whole rows}
