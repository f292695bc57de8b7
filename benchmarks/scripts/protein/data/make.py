# mypy: ignore-errors
"""Write the ESM vocabulary and a FASTA file of mutated descendants of one random protein."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SEQUENCES, LENGTH = 20_000, 290
VOCAB = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"]


def main():
    rng = np.random.default_rng(0)
    letters = np.array(VOCAB[4:24])
    ancestor = rng.choice(letters, LENGTH)
    (HERE / "vocab.txt").write_text("\n".join(VOCAB) + "\n")
    with (HERE / "family.fasta").open("w") as f:
        for i in range(SEQUENCES):
            residues = np.where(rng.random(LENGTH) < 0.3, rng.choice(letters, LENGTH), ancestor)
            sequence = "M" + "".join(residues[rng.random(LENGTH) > rng.uniform(0.02, 0.1)].tolist())
            f.write(f">homolog_{i:05d} synthetic\n")
            f.writelines(sequence[k : k + 60] + "\n" for k in range(0, len(sequence), 60))


if __name__ == "__main__":
    main()
