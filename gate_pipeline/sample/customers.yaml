name: customers
version: 1
description: The customers that payments refer to. Each delivery replaces the whole table.
owner: {team: crm}

source:
  path: ../data/incoming/customers/*.csv

schema:
  - {name: customer_id, type: string, required: true, unique: true, pattern: 'C\d{7}'}
  - {name: email, type: string, required: true, classification: personal}
  - {name: segment, type: string, required: true, enum: [consumer, business]}
  - {name: joined_on, type: date, required: true}
