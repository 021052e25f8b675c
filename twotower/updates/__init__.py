"""Makes the updates of `version.updates`, with no Spark. `steps.update` puts these parts in order.

arrivals.py finds the files that are new or changed, and facts.py keeps what is new in them.
parts.py adds that to the last update. derive.py works out what it means for one version's vectors,
through embed.py and trend.py. retention.py drops what every version has taken over.
"""
