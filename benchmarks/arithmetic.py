"""How often a real model ends plain arithmetic right, with the calculator and default settings.

python -m benchmarks.arithmetic [--model smollm2] [--seed 1] [--rounds 2]
"""

import argparse
import math
import random
import re

from talkpipe_agents import LLMAgent


def tuning_questions(chance):
    """One question of each form, with its answer. The forms are model-written."""
    a, b, c = chance.randint(12, 99), chance.randint(12, 99), chance.randint(3, 9)
    big, percent = chance.randint(12, 480) * 20, chance.randint(3, 45)
    return [
        (f"What is {percent}% of {big}?", percent * big / 100),
        (f"Calculate {percent} percent of {big + 20}.", percent * (big + 20) / 100),
        (f"A coat costs ${big}. How much is a {percent}% tip on that?", percent * big / 100),
        (f"Increase {big} by {percent}%.", big * (100 + percent) / 100),
        (f"What is the square root of {(a + 100) ** 2}?", a + 100),
        (f"Find the cube root of {b**3}.", b),
        (f"A square field covers {a * a} square metres. How long is one side?", a),
        (f"What is {c} to the power of 7?", c**7),
        (f"What is {b} squared?", b * b),
        (f"Compute 2^{c + 10}.", 2 ** (c + 10)),
        (f"What is the average of {a}, {b}, {c} and {big}?", (a + b + c + big) / 4),
        (f"Find the mean of {a * 3}, {b * 3} and {c * 3}.", a + b + c),
        (f"A crate holds {a} bottles. How many bottles are in {b} crates?", a * b),
        (f"{a * b} sweets are shared equally among {b} children. How many does each get?", a),
        (f"A train runs at {a} km/h for {c} hours. How far does it go?", a * c),
        (f"I buy {c} books at ${a} each and a lamp for ${b}. What is the total?", c * a + b),
        (f"A tank holds {big + 500} litres and {a} leak out. How many are left?", big + 500 - a),
        (f"What is ({a} + {b}) * {c}?", (a + b) * c),
        (f"What is {big * c} divided by {c}?", big),
        (f"What is {c} factorial?", math.factorial(c)),
    ]


def held_out_questions(chance):
    """Forms that were written after the calculator's description, and never used to change it."""
    a, b, c = chance.randint(13, 97), chance.randint(13, 97), chance.randint(3, 9)
    big, percent = chance.randint(15, 300) * 20, chance.randint(4, 60)
    return [
        (f"Find {percent}% of {big}.", percent * big / 100),
        (f"{percent}% of {big} voters chose yes. How many is that?", percent * big / 100),
        (f"What is {percent}.5% of {big}?", (percent + 0.5) * big / 100),
        (f"A ${big} sofa is {percent}% off. What is the sale price?", big * (100 - percent) / 100),
        (f"Work out the square root of {(b + 200) ** 2}.", b + 200),
        (f"Give me sqrt({(a * c) ** 2}).", a * c),
        (f"What's the cube root of {(a + c) ** 3}?", a + c),
        (f"Raise {a} to the 4th power.", a**4),
        (f"What is {b} cubed?", b**3),
        (f"Evaluate {c + 10}^5.", (c + 10) ** 5),
        (f"Average these numbers: {a}, {b}, {big}, {c}, 40.", (a + b + big + c + 40) / 5),
        (f"My test scores were {a}, {b}, 71 and 88. What is my average?", (a + b + 159) / 4),
        (f"What is the mean of {big} and {a}?", (big + a) / 2),
        (f"A hall has {a} rows of {b} seats. How many seats are there?", a * b),
        (f"A bill of ${c * b} is split evenly by {c} people. How much does each pay?", b),
        (f"I had {big} points and lost {a}. How many do I have now?", big - a),
        (f"A printer does {a} pages a minute. How many pages in {b} minutes?", a * b),
        (f"A rectangle is {a} m by {c} m. What is its area?", a * c),
        (f"Multiply {big} by {b}.", big * b),
        (f"How much is {a} * {b} - {c}?", a * b - c),
    ]


def states(text, expected):
    numbers = re.findall(r"\d[\d,]*(?:\.\d+)?", text or "")
    return any(abs(float(number.replace(",", "")) - expected) < 0.006 for number in numbers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", default="ollama")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--tuning", action="store_true", help="ask the forms that were tuned on")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    agent = LLMAgent(options.model, options.source, temperature=0, tools=["calculator"])
    forms = tuning_questions if options.tuning else held_out_questions
    asked = [pair for _ in range(options.rounds) for pair in forms(chance)]
    right = 0
    for question, expected in asked:
        outcome = agent.run(question)
        if states(outcome.value, expected):
            right += 1
        else:
            calls = [(result.arguments, result.text) for result in outcome.tool_results]
            print(
                f"{question} Expected {expected:g}, got {outcome.value!r} after {calls}", flush=True
            )
    print(f"{right} of {len(asked)} right")


if __name__ == "__main__":
    main()
