from django.urls import path

from . import provider, views

urlpatterns = [
    path("", views.current_cart),
    path("carts/<int:cart_id>", views.show_cart, name="cart"),
    path("carts/<int:cart_id>/pay", views.pay, name="pay"),
    path("carts/<int:cart_id>/payments/<int:payment_id>", views.back_from_bank, name="back_from_bank"),
    path("bank/<int:cart_id>/<int:payment_id>", provider.bank_page, name="bank"),
]
