"""A model's reply in, tool results out. `POST /api/v1/turns` and hosted runs share all of it."""
