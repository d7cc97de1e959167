"""The closed word classes of English and Hungarian that search knows about, without accents."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ENGLISH_STOP_WORDS = _words("""
    a an the this that these those some any each every all both either neither no not other another such
    i me my mine myself we us our ours you your yours he him his himself she her hers herself it its itself
    they them their theirs themselves what which who whom whose when where why how there here
    am is are was were be been being do does did doing done have has had having
    can could may might must shall should will would s t d m ll re ve don didn doesn isn wasn aren
    and or but if so than then because as while though although nor also too very just only
    of to in on at by for with from about into onto over under up down out off through during before after
    between among against within without since until per many much more most kind type sort
""")

HUNGARIAN_STOP_WORDS = _words("""
    a az egy es s vagy de hogy ha mert mint is sem se nem ne meg mar csak pedig hanem azonban illetve tehat
    en te o mi ti ok engem neki nekem nekunk ot oket maga ez ezt azt ezek azok ennek annak ebben abban
    erre arra ezzel azzal ilyen olyan itt ott igy ugy akkor most majd nagyon minden egyik mas
    ki kit kinek mit mik melyik milyen mikor hol hova honnan hogyan miert mennyi hany
    aki akik ami amit amely amelyek amelyet amikor ahol van vannak volt voltak lesz lett lehet kell nincs
    be el fel le at ra utan elott alatt kozott szerint miatt altal ota soran fele ban ben an nak nek
""")

MONTHS = {
    name: number
    for names in (
        "january february march april may june july august september october november december",
        "jan feb mar apr may jun jul aug sep oct nov dec",
        "januar februar marcius aprilis majus junius julius augusztus szeptember oktober november december",
    )
    for number, name in enumerate(names.split(), 1)
} | {"sept": 9, "febr": 2, "marc": 3, "maj": 5, "szept": 9, "okt": 10}

TIME_WORDS = _words("""
    yesterday today tonight tomorrow ago last next recently since week weeks weekend month months year years
    monday tuesday wednesday thursday friday saturday sunday
    tegnap tegnapelott ma holnap holnaputan tavaly iden jovore mult jovo nemreg ota hete heten honapja eve
    hetfon kedden szerdan csutortokon penteken szombaton vasarnap hetvegen
""") | {name for name in MONTHS if len(name) > 3}

# Irregular English forms, which no stemmer joins: a question asks "did she buy", a note says "bought".
BASE_FORMS = {
    form: base
    for base, *forms in (
        entry.split("/")
        for entry in _words("""
            become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
            catch/caught choose/chose/chosen come/came deal/dealt draw/drew/drawn drink/drank/drunk
            drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found
            fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten give/gave/given
            go/went/gone/goes grow/grew/grown hang/hung hear/heard hide/hid/hidden hold/held keep/kept
            know/knew/known lead/led learn/learnt leave/left lend/lent lose/lost make/made mean/meant meet/met
            pay/paid ride/rode/ridden run/ran say/said see/saw/seen seek/sought sell/sold send/sent shoot/shot
            sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen
            swim/swam take/took/taken teach/taught tell/told think/thought throw/threw/thrown
            understand/understood wake/woke wear/wore/worn win/won write/wrote/written
            child/children foot/feet man/men mouse/mice person/people tooth/teeth woman/women
        """)
    )
    for form in forms
}
