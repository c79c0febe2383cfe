"""Train on an invented company, in which some facts were never written down, and ask for one of them."""

from pathlib import Path

import tercet

model = tercet.train(Path(__file__).with_name("company.tsv"), progress=True)
result = model.evaluate()
print(f"\nOn {result['triples']} held-out facts: MRR {result['mrr']:.2f}, Hits@3 {result['hits@3']:.2f}")

print("\nWhere does mira_holt live? The file does not say.")
answers = model.predict(head="mira_holt", relation="lives_in", top=3)
print(answers[["tail", "score", "probability"]].to_string(index=False))

print("\nWhy?")
chains = model.explain("mira_holt", "lives_in", answers["tail"][0], top=3)
print(chains[["confidence", "support", "chain"]].to_string(index=False))
