"""A manifest with a little of everything, and ways to vary it."""

import json

SHOP = """\
backends:
  - name: shop
    url: {from_env: SHOP_URL}
    credential: {header: Authorization, from_env: SHOP_TOKEN, prefix: Bearer}
tools:
  - name: get_order_status
    team: support
    description: Use when the customer asks where one of their orders is. Read-only.
    effect: read
    input_schema:
      type: object
      properties: {order_id: {type: string, description: The order's number}}
      required: [order_id]
    backend: shop
    http: {method: GET, path: "/orders/{order_id}"}
    timeout_s: 5
    bind: {customer_id: subject.id}
    result: {fields: [order_id, status, note], mask: [email, phone], trusted: false}
  - name: issue_refund
    team: support
    description: Use when the customer asks for a refund. Moves money.
    effect: write
    input_schema:
      type: object
      properties: {order_id: {type: string}, amount: {type: number, exclusiveMinimum: 0, maximum: 500}}
      required: [order_id, amount]
    backend: shop
    http: {method: POST, path: /refunds}
    approval:
      when: args.amount > 20
      summary: Refund {amount} on order {order_id}
services:
  - name: support-bot
    daily_cost: 12.5
    grants:
      - tool: get_order_status
        when: args.order_id in subject.attributes.orders
        grounded: [order_id]
        rate: 600/minute
      - tool: issue_refund
models:
  - name: claude
    api: anthropic
    model: claude-sonnet-5-5
    key: {from_env: MODEL_KEY}
    base_url: http://127.0.0.1:9
agents:
  - name: support
    model: claude
    system: Answer questions about the customer's own orders.
    tools: [get_order_status, issue_refund]
    services: [support-bot]
    max_steps: 6
"""


def shop(old="", new=""):
    assert old in SHOP
    return SHOP.replace(old, new, 1)


def saved(folder, content, name="tools.yaml"):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def changes(printed):
    """What `--json` printed, by name."""
    return {tool["name"]: tool["change"] for tool in json.loads(printed)["tools"]}
