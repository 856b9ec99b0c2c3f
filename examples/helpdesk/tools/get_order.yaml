name: get_order
summary: Read one of the customer's own orders
when_to_use: The user asks what they bought or paid, or before a refund.
when_not_to_use: To find a parcel, use track_order. To refund an order, use issue_refund.
parameters:
  type: object
  properties:
    order_id: {type: string, pattern: '^\d{8,}$', description: The order number}
  required: [order_id]
returns: {status: "packed, shipped or delivered", item: what was bought, total: what was paid}
# The model neither sees nor sets this argument, so no prompt can reach another customer's order.
bind: {customer: user}
idempotent: true
timeout_ms: 3000
process: {command: [sh, shop.sh, get, "{customer}", "{order_id}"]}
result: {fields: [status, item, total]}
tests:
  - {user: ann, arguments: {order_id: "20270001"}, data: {item: kettle}}
  - name: another customer's order
    user: bob
    arguments: {order_id: "20270001"}
    data: {status: "not among this customer's orders", item: null}
  - {name: nobody is signed in, arguments: {order_id: "20270001"}, status: denied}
