"""From a sentence to the statements that it makes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cfprob.problems.stories.logic import conjuncts, phrases_in, read_formula, split_at, with_plain_joins
from cfprob.problems.stories.patterns import Pattern
from cfprob.problems.stories.phrases import read_phrase
from cfprob.problems.stories.questions import SUPPOSING, question_start, read_command, read_question, read_suppositions
from cfprob.problems.stories.rules import has_causal_verb, read_rules
from cfprob.problems.stories.sentences import Sentence, Token, Tokens, Unreadable
from cfprob.problems.stories.statements import Arrow, Observation, Prior, Rule, RuleOrFact, Statement, Unobserved

__all__ = ["read_statements"]

# Sentences turn into one another's parts, as in 'Suppose we know that ...'; real ones do so a few times at most.
DEEPEST_SENTENCE = 20

# These say that the story is complete, which the reader takes for granted, or ask for the form of the reply.
_FRAME = Pattern(
    r"(?:imagine|consider) a (?:self-contained |hypothetical |closed |, )*world(?: with only the following conditions)?"
    r"(?: , and without any unmentioned factors or causal relationships)? (?:: |where |in which |$)"
    r"|(?:please )?(?:answer|reply|respond) (?:with |only )*(?:yes|\"name\") or (?:no|\"name\") (?:only )?$|yes or no $"
    r"|\( yes (?:/|or) no \) $|(?:please )?explain(?: your (?:answer|reasoning))? $|(?:let us )?think step by step $"
    r"|there are no other causes $|nothing else (?:matters|causes anything) $"
    r"|(?:question|q|story|facts?|rules?|background|context) : "
)
_DISCOURSE = Pattern(
    r"(?:(?:and|also|then|so|now|further|furthermore|moreover|additionally|finally|however|meanwhile|in addition"
    r"|in turn|in that case|(?:based on|under) (?:this|that|these) assumptions?|,|:) )+"
)
_INDIRECT_QUESTION = Pattern(
    r"(?:is it|would it be) (?:true|the case) that "
    r"|(?:(?:can|could) you tell me|(?:please )?tell me|do you know|i wonder) (?:whether|if) "
)
# Before a question these imagine. Read as facts, they would change the causes of what they name.
_IMAGINING = Pattern(
    r"(?:when|should|with|in case of|in the event of) |(?=(?:absent|in the (?:absence|presence) of) .)"
)
_KNOWING = Pattern(r"(?:(?:we|i) (?:also )?know|it is known|we are told|note) (?:that |: )?")
_SEEING = (
    r"(?:(?:we|i) (?:have |also |then |actually )*(?:observed?|saw|see|seen|noticed?|found|find|learned)"
    r"|it (?:is|was) (?:observed|seen)|it (?:turns|turned) out|observed|(?:observations?|evidence)(?= :)"
    r"|in (?:fact|reality)|actually|as it happens|given|knowing) (?:: |, )?(?:that )?"
)
_OBSERVING = Pattern(_SEEING)
_NEXT_STATEMENT = Pattern(
    r"(?:, and|,|and) (?=(?:we|i) (?:also )?(?:know|observed?|saw|see|noticed) )|(?<=\) )(?:, )?(?:and "
    r")?(?=[^()]{1,80} ~ )"
)
_WAS_OBSERVED = Pattern(r"(.+) (?:is|are|was|were|has been) (?:observed|seen) ")
_NOT_OBSERVED = Pattern(r"(.+) (?:is|are) (?:unobserved|unmeasured|latent|not measured) ")
_NUMBER = r"((?:\d{1,20}|\d{0,20}\.\d{1,20}(?:e-?\d{1,3})?) (?:% |/ \d{1,20} )?)"
_CHANCE = r"(?:prior |overall )?(?:probability|chance|likelihood)"
_EVENT_THEN_NUMBER = [
    Pattern(rf"(.+?) (?:~ |is |follows )?(?:bern|bernoulli) \( (?:p = )?{_NUMBER}\) "),
    Pattern(rf"(?:p|pr) \( (.+?) (?:= 1 )?\) (?:=|is) {_NUMBER}"),
    Pattern(rf"(?:the )?{_CHANCE} (?:of|that) (.+) (?:is|=) {_NUMBER}"),
    Pattern(rf"(.+) (?:with|has|have) (?:a )?{_CHANCE} (?:of )?{_NUMBER}"),
    Pattern(rf"(.+) (?:with|has|have) (?:an? )?{_NUMBER}{_CHANCE} (?:of (?:occurring|happening) )?"),
    Pattern(rf"(.+?) (?:in |on )?{_NUMBER}of (?:the time|cases|days) "),
]
_EACH = Pattern(r"(.+) each (?:occur |happen )?")
_NUMBER_THEN_EVENT = Pattern(rf"there is (?:an? )?{_NUMBER}{_CHANCE} (?:of|that) (.+)")


def read_statements(sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, Statement]]:
    """What each sentence says, with each `RuleOrFact` settled by the other rules."""
    statements = [(sentence, statement) for sentence in sentences for statement in _read_sentence(sentence)]
    rules = [rule for _, rule in statements if isinstance(rule, Rule)]
    phrases = [phrase for rule in rules for phrase in (*phrases_in(rule.cause), rule.effect)]
    named, texts = {phrase.concepts for phrase in phrases}, {phrase.text.casefold() for phrase in phrases}
    for sentence, statement in statements:
        if not isinstance(statement, RuleOrFact):
            yield sentence, statement
        elif all(each.concepts in named or each.text.casefold() in texts for each in phrases_in(statement.fact)):
            yield sentence, Observation(statement.fact)
        else:
            yield from ((sentence, rule) for rule in statement.rules)


def _read_sentence(sentence: Sentence) -> list[Statement]:
    try:
        return _read(with_plain_joins(sentence.tokens), sentence.asks, 0)
    except Unreadable as reason:
        raise sentence.unreadable(reason) from None


def _read(tokens: list[Token], asks: bool, depth: int) -> list[Statement]:
    if depth > DEEPEST_SENTENCE:
        raise Unreadable("it is nested too deeply; write shorter sentences")
    for opener in (_DISCOURSE, _FRAME):
        if (rest := opener.after(tokens)) is not None:
            return _read(rest, asks, depth + 1)
    if not tokens:
        return []
    for opening, end in _INDIRECT_QUESTION.spans(tokens):
        if opening == 0 or tokens[opening - 1] == ",":
            return [*_read_lead_in(tokens[:opening], depth), *read_question([Token("would"), *tokens[end:]])]
    if tokens[0] == "what" and (rest := SUPPOSING.after(tokens)) is not None and question_start(rest, False) is None:
        return [*read_suppositions(rest)]
    if (start := question_start(tokens, asks)) is not None:
        return [*_read_lead_in(tokens[:start], depth), *read_question(tokens[start:])]
    if asks:
        raise Unreadable("ask whether an event would occur, as in 'Would Y occur if not X?'")
    if spans := _NEXT_STATEMENT.spans(tokens):
        cuts = zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), len(tokens)], strict=True)
        return [statement for start, end in cuts for statement in _read(tokens[start:end], False, depth + 1)]
    if (rest := _KNOWING.after(tokens)) is not None:
        return _read(rest, False, depth + 1)
    if (rest := _OBSERVING.after(tokens)) is not None:
        return _read(rest, False, depth + 1) if has_causal_verb(rest) else [_observation(rest)]
    if tokens[0] not in ("if", "even", "without", "had", "were") and (rest := SUPPOSING.after(tokens)) is not None:
        states_a_fact = has_causal_verb(rest) or _OBSERVING.after(rest) or _KNOWING.after(rest) or _priors(rest)
        return _read(rest, False, depth + 1) if states_a_fact or rest[:1] == ["if"] else [*read_suppositions(rest)]
    if priors := _priors(tokens):
        return [*priors]
    if (rules := read_rules(tokens)) is not None:
        return [*rules] if has_causal_verb(tokens) else _rules_or_fact(rules, tokens)
    if commanded := read_command(tokens):
        return [*commanded]
    if found := _NOT_OBSERVED.match(tokens):
        return [Unobserved(phrase) for phrase, _ in conjuncts(read_formula(found[0]))]
    if found := _WAS_OBSERVED.match(tokens):
        return [_observation(found[0])]
    if "would" in tokens:
        raise Unreadable("it says what would happen, and not when; write a rule with 'if', or a fact")
    return [Observation(read_formula(tokens, comma_means_and=True), bare=True)]


def _rules_or_fact(rules: list[Rule | Arrow], tokens: Tokens) -> list[Statement]:
    try:
        return [RuleOrFact(tuple(rules), read_formula(tokens, comma_means_and=True))]
    except Unreadable:
        return [*rules]


def _observation(tokens: Tokens) -> Observation:
    kept = [token for before, token in zip(["", *tokens], tokens, strict=False) if (before, token) != ("and", "that")]
    return Observation(read_formula(kept, comma_means_and=True))


_LATER_SUPPOSITION = Pattern(r", (?:and )?(?=(?:if|had|suppose) )")


def _read_lead_in(tokens: list[Token], depth: int) -> list[Statement]:
    """What comes before the question in its sentence: a supposition, other statements, or both."""
    while tokens[-1:] in ([","], ["then"], [":"], ["and"], ["so"]):
        tokens = tokens[:-1]
    if (rest := SUPPOSING.after(tokens)) is not None and not has_causal_verb(rest) and not _OBSERVING.after(rest):
        return [*read_suppositions(rest)]
    if tokens[:1] == ["if"] and _OBSERVING.after(tokens[1:]):
        return _read(tokens[1:], False, depth + 1)
    if (rest := _IMAGINING.after(tokens)) is not None and not has_causal_verb(rest) and not _OBSERVING.after(rest):
        return [*read_suppositions(rest)]
    if parted := _LATER_SUPPOSITION.split(tokens):
        return [*_read(parted[0], False, depth + 1), *read_suppositions(SUPPOSING.after(parted[1]) or [])]
    return _read(tokens, False, depth + 1)


def _priors(tokens: Tokens) -> list[Prior]:
    if not any(token[-1].isdigit() and token[0] in ".0123456789" for token in tokens):
        return []
    if found := _NUMBER_THEN_EVENT.match(tokens):
        found.reverse()
    else:
        found = next(filter(None, (pattern.match(tokens) for pattern in _EVENT_THEN_NUMBER)), None)
    if not found:
        return []
    event, number = found
    if has_causal_verb(event):
        raise Unreadable("a rule holds always; name the other cause that it needs, and give that one a probability")
    divisor = 100 if number[-1] == "%" else float(number[-1]) if "/" in number else 1
    if not divisor or not 0 <= float(number[0]) / divisor <= 1:
        raise Unreadable("a probability lies between 0 and 1, or 0% and 100%")
    shared = _EACH.match(event)
    events = [item for item in split_at(shared[0], (",", "and")) if item] if shared else [event]
    return [Prior(read_phrase(each), float(number[0]) / divisor) for each in events]
