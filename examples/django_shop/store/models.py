from django.db import models


class Cart(models.Model):
    shopper = models.TextField()
    cents = models.IntegerField()
    created_at = models.DateTimeField(auto_now_add=True)
    # Each declined or cancelled payment starts a new round. The round is a part of the key, ours and the provider's.
    payment_round = models.IntegerField(default=1)
    awaited_payment = models.BigIntegerField(null=True)


class Order(models.Model):
    cart = models.OneToOneField(Cart, models.PROTECT)
    payment = models.TextField()
    cents = models.IntegerField()


class Payment(models.Model):
    """This table belongs to the stand-in provider."""

    idempotency_key = models.TextField(unique=True)
    card = models.TextField()
    cents = models.IntegerField()
    status = models.TextField()
