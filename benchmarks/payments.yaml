name: payments
owner: {team: payments-eng}
schema:
  - {name: payment_id, type: string, required: true, unique: true, pattern: '^P[0-9]{12}$'}
  - {name: order_id, type: integer, required: true}
  - {name: customer_id, type: string, required: true, pattern: '^C[0-9]{7}$'}
  - {name: amount, type: "decimal(12,2)", required: true, minimum: 0.01, maximum: 999999.99}
  - {name: currency, type: string, required: true, enum: [USD, EUR, GBP, JPY, CAD]}
  - {name: status, type: string, required: true, enum: [settled, pending, failed, refunded]}
  - {name: country, type: string, required: true, enum: [US, GB, DE, FR, IN, BR, CA, JP, AU, NL, SE, MX]}
  - {name: created_at, type: timestamp, required: true}
  - {name: settled_at, type: timestamp}
  - {name: note, type: string}
rules:
  - id: settled_has_settled_at
    assert: settled_at IS NOT NULL
    where: status = 'settled'
  - id: settled_after_created
    assert: settled_at >= created_at
    where: settled_at IS NOT NULL
