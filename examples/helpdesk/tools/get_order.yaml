name: get_order
summary: Look up one order's status
when_to_use: The user gives an order number and asks where the order is.
when_not_to_use: For shipping times in general, which are in the handbook.
parameters:
  type: object
  properties:
    order_id: {type: string, pattern: '^\d{8,}$', description: The order number}
  required: [order_id]
returns: {status: "packed, shipped or delivered"}
idempotent: true
timeout_ms: 3000
process: {command: [sh, get_order.sh, "{order_id}"]}
