import asyncio


def fragile(sample):
    return sample | {"ratio": 1 / (sample["label"] - 9)}


async def stuck(sample):
    await asyncio.Event().wait()


def nested(columns):
    return {"both": columns}
