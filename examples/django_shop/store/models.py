from django.db import models


class Cart(models.Model):
    shopper = models.TextField()
    cents = models.IntegerField()
    # A payment that fails after its first request has completed needs a new key. This number is part of the key.
    payment_round = models.IntegerField(default=1)
    awaited_payment = models.BigIntegerField(null=True)


class Order(models.Model):
    cart = models.OneToOneField(Cart, models.PROTECT)
    payment = models.TextField()


class Payment(models.Model):
    """This table belongs to the stand-in provider."""

    idempotency_key = models.TextField(unique=True)
    cents = models.IntegerField()
    status = models.TextField()
