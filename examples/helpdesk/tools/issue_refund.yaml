name: issue_refund
summary: Refund one of the customer's own orders in full
when_to_use: The user has asked for their money back and has given the order number.
when_not_to_use: For the refund policy, which is in the handbook. To look at an order, use get_order.
parameters:
  type: object
  properties:
    order_id: {type: string, pattern: '^\d{8,}$', description: The order number}
  required: [order_id]
returns: {status: refunded, total: the amount paid back}
bind: {customer: user}
# Not idempotent, so a call that may have arrived is never sent again.
timeout_ms: 5000
tenant_quota: {calls: 60, window_s: 60}
process: {command: [sh, shop.sh, refund, "{customer}", "{order_id}"]}
result: {fields: [status, total]}
tests:
  - {user: ann, arguments: {order_id: "20270004"}, data: {status: refunded, total: 25}}
