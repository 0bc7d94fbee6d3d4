# The suite fails the run if anything else fails, or if one of these starts to pass.
server:
  # Toolcrib answers only once the result is on record and masked, so it relays nothing while a call is under way.
  - tools-call-with-progress
  - tools-call-with-logging
  # A backend may not prompt the caller's model or question its user: no reviewer has seen that text.
  - tools-call-sampling
  - tools-call-elicitation
