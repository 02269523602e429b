#!/bin/sh
# Three questions, one for each kind of answer. Needs `cfprob` on the PATH. An argument names another examples folder.
set -e
cd "${1:-$(dirname "$0")/../cfprob/examples}"

section() {
    printf '\n=== %s ===\n\n' "$1"
    sed 's/^/    /' "$2"
}

ask() {
    question=$1 model=$2 query=$3
    shift 3
    printf '\n%s\n$ cfprob ask %s "%s" %s\n\n' "$question" "$model" "$query" "$*"
    cfprob ask "$model" "$query" "$@"
}

section "1. Identified: the mechanisms are known, so there is one answer" fever.scm
ask "A patient took the drug and has a temperature of 38. Would it have been over 39 without the drug?" \
    fever.scm "P(fever[treated=0] > 39 | treated=1, fever=38)" --engine pyro
ask "The same question for a patient at 38.5. Other evidence gives another answer." \
    fever.scm "P(fever[treated=0] > 39 | treated=1, fever=38.5)" --engine pyro

section "2. Bounded: a real trial narrows the answer, but cannot fix it" vitamin_a.scm
ask "By how much would giving every child vitamin A change the survival rate?" \
    vitamin_a.scm "ate(treated, survived)" --data vitamin_a.csv --weight children

section "3. Not identified: the data say nothing, so cfprob says what would help" headache.scm
ask "I took aspirin and my headache went. Would it have stayed without the aspirin?" \
    headache.scm "P(cured[aspirin=0]=0 | aspirin=1, cured=1)" --data headache.csv --weight people
