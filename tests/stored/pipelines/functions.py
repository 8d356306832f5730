"""Functions that pipelines name by import path, the stored sample among them."""


def odd(sample):
    return sample["label"] % 2


def seeded(sample, seed):
    return sample | {"seed": seed}


def numbered(info):
    return {"cls": info.idx_in_epoch}


class Steps:
    @classmethod
    def same(cls, batch):
        return batch
