"""The small words of each language, which show where a sentence cannot end and where a long one may be cut."""


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Conjunctions and prepositions: a cut may fall before one. Then, after "|", articles and the like.
_WORDS = {
    "en": "and but or nor because although though while when where which who whose that if unless until since as "
    "than after before with without within into onto from to in on at by for of about through between among "
    "during against toward towards under over upon across behind beyond | the a an my your his our their its "
    "every",
    "de": "und aber oder denn sondern weil dass daß obwohl während wenn als wie ob bis mit ohne von vom zu zum zur "
    "in im ins an am auf aus bei beim nach für über unter vor durch gegen zwischen seit um | der die das den "
    "dem des ein eine einen einem einer eines mein meine sein seine seinen seinem seiner ihren ihrem ihrer",
    "fr": "et mais ou donc car ni que qui dont où parce quand lorsque si comme puisque avec sans dans sur sous pour "
    "par de à au aux en vers chez entre depuis pendant avant après | le la les un une des du ce cet cette ces "
    "mon ma mes son sa ses notre votre leur",
    "es": "y e pero o u ni que porque aunque cuando donde si como mientras con sin en de del a al para por sobre "
    "entre desde hasta hacia durante | el la los las un una unos unas mi mis su sus tu",
    "it": "e ed ma o che perché quando dove se come mentre con senza in di a da su per tra fra del della dei delle "
    "al alla nel nella dal dalla sul sulla | il lo la i gli le un uno una",
    "pt": "e mas ou nem que porque embora quando onde se como enquanto com sem em de do da dos das no na nos nas ao "
    "à para por pelo pela sobre entre desde até | o a os as um uma",
    "nl": "en maar of want omdat dat die als terwijl hoewel wanneer met zonder van naar in op aan bij voor door over "
    "onder tussen uit om te | de het een mijn",
    "sv": "och men eller att som när om eftersom medan med utan av till i på för från över under mellan | en ett den",
    "da": "og men eller at som når hvis fordi mens med uden af til i på for fra over under mellem | en et den",
    "no": "og men eller at som når hvis fordi mens med uten av til i på for fra over under mellom | en et ei den",
    "fi": "ja mutta tai että koska kun jos vaikka joka sekä ennen ilman |",
    "pl": "i a ale lub albo oraz że bo ponieważ gdy kiedy jeśli który która które z ze w we na do od po przez dla "
    "bez o przy pod nad przed |",
    "ru": "и а но или что чтобы потому когда если хотя который которая которые как с со в во на к от до по из за для "
    "без о об при под над перед через между у около после более менее свыше из-за | не",
    "el": "και αλλά ή ότι που γιατί όταν αν ενώ με χωρίς από σε για προς στο στη στην στον | ο η το οι τα τον την "
    "του της των ένας μια ένα",
    "tr": "ve ama fakat veya çünkü eğer ancak | bir bu",
    "id": "dan tetapi atau karena bahwa yang ketika jika dengan tanpa di ke dari untuk pada dalam oleh | sebuah",
    "ms": "dan tetapi atau kerana bahawa yang apabila jika dengan tanpa di ke dari untuk pada dalam oleh | sebuah",
    "vi": "và nhưng hoặc vì nên nếu khi mà rằng với của trong cho để từ đến | một các những",
    "fil": "at pero o dahil kung kapag habang para sa ng | ang mga si",
    "sw": "na lakini au kwa sababu kama ili katika kwenye ya wa |",
    "ar": "و أو لكن لأن ثم إذا عندما حتى الذي التي أن في من إلى على عن مع |",
    "he": "אבל או כי אם כאשר אשר של עם על אל בין | את",
    "hi": "और लेकिन या क्योंकि कि अगर जब तथा इसलिए |",
    "ko": "그리고 그러나 하지만 또는 및 그래서 |",
}
CONNECTIVES = {code: frozenset(words.partition("|")[0].split()) for code, words in _WORDS.items()}
FUNCTION_WORDS = {code: word_set(words) - {"|"} for code, words in _WORDS.items()}
_ANY_FUNCTION_WORD = frozenset[str]().union(*FUNCTION_WORDS.values())

# Other common words that help to confirm a guess.
TELLING_WORDS = {
    code: word_set(words)
    for code, words in {
        "en": "i is are was were have has had you it we she they this call dial meet costs dollars years people "
        "chapter january february march june july october december born",
        "de": "ich er sie wir ist sind wurde wurden habe hat haben nicht geboren jahre kostet",
        "fr": "je il elle a nous vous est sont avons ai ans pas coûte",
        "es": "tengo tiene años hay está cuesta muy",
        "it": "ho sono anni è abbiamo",
        "pt": "tenho são anos não você",
        "nl": "ik heb heeft jaar niet",
        "ru": "у меня это был было есть лет",
    }.items()
}

# Capitalised, these open a sentence: they are not names or German nouns.
_OPENERS = word_set(
    "The This That These Those There Then It We You He She They What How Why When Please But And If So Now Thanks "
    "Here Yes Der Die Das Ich Wir Es Er Dann Und Aber Bitte Je Nous Il Elle Les Une Yo Ella Это Мы Он Она"
)

MONTHS = (
    "jan(?:uar[iy]?)?|jänner|feb(?:ruar[iy]?)?|mar(?:ch|ts|s)?|märz|apr(?:il)?|ma[yij]|jun[ei]?|jul[yi]?|"
    "aug(?:usti?)?|sept?(?:ember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[csz](?:ember)?"
)


def is_function_word(word: str, language: str = "") -> bool:
    """With no `language`, it is enough that some language has the word, in lower case."""
    return word.lower() in FUNCTION_WORDS.get(language, ()) if language else word in _ANY_FUNCTION_WORD


def opens_sentence(word: str) -> bool:
    return word in _OPENERS
