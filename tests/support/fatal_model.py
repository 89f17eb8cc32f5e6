"""A user's model that can be told to kill its worker."""

import os

from boldcast.models.encoders.ridge import Ridge


class Fatal(Ridge):
    fatal: bool = False

    def fit_together(self, datasets, contexts):
        if self.fatal:
            os._exit(1)
        return super().fit_together(datasets, contexts)
