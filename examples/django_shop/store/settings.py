"""The database comes from libpq's variables, such as PGHOST and PGUSER. idemtoken must use the same database."""

import os

SECRET_KEY = os.environ["SHOP_SECRET"]
IDEMTOKEN_URL = os.environ["SHOP_IDEMTOKEN"]

DATABASE = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
DATABASES = {
    "default": {**DATABASE, "ATOMIC_REQUESTS": True},
    # The stand-in payment provider has its own connection, because a real charge does not roll back with the request.
    "provider": {**DATABASE},
}

ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["store"]
MIDDLEWARE = ["django.contrib.sessions.middleware.SessionMiddleware", "django.middleware.csrf.CsrfViewMiddleware"]
ROOT_URLCONF = "store.urls"
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
