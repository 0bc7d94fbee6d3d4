from django.core.wsgi import get_wsgi_application

from toolcrib.bootstrap import bootstrap

bootstrap()
application = get_wsgi_application()
