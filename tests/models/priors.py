import json

import fpa_bayes as fpa


def rough_prior(file):
    """Write a prior under which every class of move is as likely as any other."""

    def evened(part):
        return part | {"weights": [1 / len(w)] * len(w)} if (w := part.get("weights")) else part

    fpa.Population.learned().save(file)
    file.write_text(json.dumps(json.loads(file.read_text(), object_hook=evened)))
    return file
