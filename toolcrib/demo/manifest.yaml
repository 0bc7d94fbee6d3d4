backends:
  - name: shop
    url: {from_env: SHOP_URL}
    credential: {header: Authorization, from_env: SHOP_TOKEN}

tools:
  - name: get_order_status
    team: support
    description: Use when the customer asks where one of their orders is. Read-only.
    effect: read
    input_schema:
      type: object
      properties:
        order_id: {type: string, description: The order's number as the customer gave it.}
      required: [order_id]
    backend: shop
    http: {method: GET, path: "/orders/{order_id}"}
    timeout_s: 5
    bind: {customer_id: subject.id}
    result: {fields: [order_id, status, note], mask: [email, phone]}

  - name: issue_refund
    team: support
    description: Use when the customer asks for a refund. Moves money.
    effect: write
    input_schema:
      type: object
      properties:
        order_id: {type: string, description: The order's number as the customer gave it.}
        amount: {type: number, exclusiveMinimum: 0, maximum: 500, description: In US dollars.}
      required: [order_id, amount]
    backend: shop
    http: {method: POST, path: /refunds}
    timeout_s: 5
    bind: {customer_id: subject.id}
    approval:
      when: args.amount > 20
      summary: Refund ${amount} on order {order_id}

services:
  - name: support-bot
    description: The sample shop's customer support.
    grants:
      - tool: get_order_status
        when: args.order_id in subject.attributes.orders
        rate: 6000/minute
      - tool: issue_refund
        when: args.order_id in subject.attributes.orders
        totals: [{sum: args.amount, max: 100, over: ask}]
