from django.conf import settings

from common.jobs import job
from toolcrib import discovery

job("toolcrib.check_drift", every=settings.TOOLCRIB_DRIFT_CHECK_S)(discovery.check_drift)
