from common.jobs import job
from registry import deprecation

mark_retired = job("registry.mark_retired", every=300)(deprecation.mark_retired)
