import unittest

from shop.prices import total


class Total(unittest.TestCase):
    def test_a_cart_is_added_up(self):
        assert total([250, 1000]) == 1250
