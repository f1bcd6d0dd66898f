"""A stand-in for the app of this name in ray-project/test_dag: `["MANGO", 2]` is answered with the price of two."""

from ray import serve


class Stand:
    def reconfigure(self, config):
        self.price = config["price"]

    def quote(self, amount):
        return self.price * amount


@serve.deployment
class FruitMarket:
    def __init__(self, **stands):
        self.stands = stands

    async def __call__(self, request):
        fruit, amount = await request.json()
        return await self.stands[fruit].quote.remote(amount)


deployment_graph = FruitMarket.bind(
    **{fruit.upper(): serve.deployment(name=f"{fruit}Stand")(Stand).bind() for fruit in ("Mango", "Orange", "Pear")}
)
