# The suite fails the run if anything else fails, or if one of these starts to pass.
server:
  # Toolcrib answers only once the result is on record and masked, so it relays nothing while a call is under way.
  - tools-call-with-progress
  - tools-call-with-logging
  # A backend may not prompt the caller's model or question its user: no reviewer has seen that text.
  - tools-call-sampling
  - tools-call-elicitation
  # These need a tool that asks something of the client. For the same reason, no tool behind Toolcrib can.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
  # Toolcrib serves tools only.
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
