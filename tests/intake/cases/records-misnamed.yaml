columns: {id: integer, name: string}
settings: {records: peple}
broken: {null: "Did you mean 'people'"}
