import gc

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from toolcrib.bootstrap import bootstrap

bootstrap()
application = get_wsgi_application()
get_resolver().check()  # loads the views now, not during the first calls
gc.freeze()  # so that no collection walks the loaded code while calls wait
