"""A Django site that caches in Redis, never evicts, and knows nothing of Freshet.

Usage: django_site.py DSN REDIS_URL PATH, which prints the page at PATH.
"""

import re
import sys

import django
import pymysql
from django.conf import settings
from django.core.cache import cache
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.template import engines
from django.test import Client
from django.urls import path

dsn, redis_url, page = sys.argv[1:]
parts = re.match(r"(\w+):?(.*)@tcp\((.+):(\d+)\)/(\w+)", dsn)
assert parts, "not a DSN"
database = dict(zip(["USER", "PASSWORD", "HOST", "PORT", "NAME"], parts.groups()))

pymysql.install_as_MySQLdb()
settings.configure(
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
    DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **database}},
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": redis_url,
        }
    },
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)
django.setup()

PROFILE = (
    "{% load cache %}{{ user.email }}, in a team of {{ team|length }}, "
    "{% cache 600 sidebar %}of {{ users.count }} in all{% endcache %}"
)


class User(models.Model):
    team_id = models.IntegerField()
    email = models.EmailField()

    class Meta:
        app_label = "site"
        db_table = "users"


def profile(request: HttpRequest, pk: int) -> HttpResponse:
    users = User.objects
    user = cache.get_or_set(f"user:{pk}", lambda: users.values().get(pk=pk))
    team = cache.get_or_set(
        f"team:{user['team_id']}:members",
        lambda: list(users.filter(team_id=user["team_id"]).values()),
    )
    template = engines["django"].from_string(PROFILE)
    return HttpResponse(template.render({"user": user, "team": team, "users": users}))


urlpatterns = [path("users/<int:pk>", profile)]

print(Client().get(page).content.decode())
