/*
 * A model of one move, for spin: a range of keys goes from a source to a target. Writers use any
 * ring there has ever been, two operators resume or abort and may die at any point, and either
 * shard may fail over to any earlier state. The steps have the names that they have in
 * docs/internals/design.md.
 *
 * A set of rows is a set of bits, one for each write. Each d_step is one transaction. Defining a
 * WITHOUT_ name takes a mechanism out, and spin must then find a fault.
 */
#define WRITES 2
#ifndef RUNS
#define RUNS 2    /* of shardctl */
#define AT_ONCE 2 /* of those runs */
#endif

#define S 0
#define T 1
#define NEVER 15 /* an epoch that no ring reaches */

mtype = { none, settled, leaving, arriving };

typedef Shard {
    mtype set = none;
    byte rows, kept, log;
    byte ring = 2;   /* twice the epoch, plus the owner */
    byte arrival_epoch, receipt, fence, tenure;
    bool written;    /* while the range was arriving */
    bool diverged
};

Shard shard[2], standby, blank;
bit failing;      /* the shard that has a standby */
bool lagging;     /* the standby has stopped following, in the state that it holds */
byte boots[2];    /* a session ends when its server's count changes */
byte turnstile;   /* the operator that has it alone */
byte target_epoch; /* the highest of any ring that has named the target; 0 is from an earlier move */
byte writes, runs, operators, open[2];
byte required;    /* the writes that a surviving server has acknowledged */
byte unsafe;      /* those that the standby lacks */

#define EPOCH(ring) (ring / 2)
#define OWNER(ring) (ring % 2)
#define NEWEST (shard[S].ring > shard[T].ring -> shard[S].ring : shard[T].ring)
#define ADMITS(at) (shard[at].set == settled || (shard[at].set == leaving && !turnstile) || \
                          (shard[at].set == arriving && target_epoch >= shard[at].arrival_epoch))

inline copy_state(to, from) {
    to.set = from.set; to.rows = from.rows; to.kept = from.kept; to.log = from.log;
    to.ring = from.ring; to.arrival_epoch = from.arrival_epoch; to.receipt = from.receipt;
    to.fence = from.fence; to.tenure = from.tenure; to.written = from.written;
    to.diverged = from.diverged
}

inline catch_up() { copy_state(standby, blank); lagging = false; unsafe = 0 }

inline store(at, new) {
    shard[at].ring = (new > shard[at].ring -> new : shard[at].ring);
    target_epoch = (OWNER(new) == T && EPOCH(new) > target_epoch -> EPOCH(new) : target_epoch)
}

/* Promises 1 and 5. Every transaction that deletes or overwrites rows ends with this. */
inline nothing_is_lost() {
    assert((required & ~(shard[S].rows | shard[S].kept | shard[T].rows | shard[T].kept)) == 0)
}

/* Its router may believe in either shard, and has the newest ring that could make it do so. */
active proctype writer() {
    bit at, boot;
    bool logged, early;
end:
    do
    :: atomic { /* enter */
           if :: writes < WRITES && ADMITS(S) :: writes < WRITES && ADMITS(T) -> at = T fi;
           /* Promise 2: without a failover, whoever is admitted sees every row. */
           assert(boots[failing] > 0 || (required & ~shard[at].rows) == 0);
           boot = boots[at]; open[at] = 1;
           logged = shard[at].set == leaving; early = shard[at].set == arriving
       };
       d_step { /* commit */
           if
           :: boot == boots[at] ->
              shard[at].rows = shard[at].rows | 1 << writes;
              shard[at].log = shard[at].log | logged << writes;
              shard[at].written = shard[at].written || early;
              required = required | 1 << writes;
              unsafe = unsafe | (lagging && at == failing) << writes
           :: else
           fi;
           writes++; open[at] = 0; at = S; boot = 0; logged = false; early = false
       }
    od
}

/* A transaction on one shard. The run ends instead if a session is gone, or the condition fails. */
#define LIVE (boot[S] == boots[S] && boot[T] == boots[T])
#define ON(condition, work) \
    if :: d_step { LIVE && (condition) -> work } :: true -> goto quit fi
#define FENCED (shard[T].fence == me)
#define IN_TENURE (shard[S].tenure <= me && (!turnstile || turnstile == me))
#define ROUND shard[T].rows = shard[T].rows | shard[S].rows & shard[S].log
#define PAST_CUTOVER(owner) (2 * (EPOCH(ring) + 2) + owner)

#ifdef WITHOUT_FENCE
#undef FENCED
#define FENCED true
#endif
#ifdef WITHOUT_RECEIPTS
#define RECEIPTS_MATCH (shard[T].set != none)
#else
#define RECEIPTS_MATCH (shard[S].receipt == shard[T].receipt)
#endif
#ifdef WITHOUT_EVIDENCE
#define SERVED false
#else
#define SERVED (shard[T].set == settled || shard[T].written)
#endif

proctype operator(byte me; bool aborting) {
    byte boot[2], ring;
    bool cut_over, served, matched, receipt;

    d_step { boot[S] = boots[S]; boot[T] = boots[T] };
    ON(true, shard[S].tenure = (me > shard[S].tenure -> me : shard[S].tenure));
    ON(shard[S].tenure == me, shard[T].fence = me; ring = NEWEST);

    /* Locating the move. */
    ON(!turnstile, cut_over = shard[S].set == none);
    ON(true, matched = cut_over && RECEIPTS_MATCH; served = SERVED; receipt = shard[T].receipt > 0);
    if
    :: matched -> goto settle
    :: !cut_over && receipt && (served || OWNER(ring) == T) -> goto repeat_cutover
    :: else
    fi;
    ON(FENCED, shard[T].written = SERVED; shard[T].set = none);
    ON(!open[T], served = SERVED);
    if
    :: cut_over || OWNER(ring) == T -> /* give back */
       ON(FENCED, shard[T].kept = shard[T].kept | served * (shard[T].rows & ~shard[S].rows);
                  shard[T].receipt = 0; shard[T].written = false);
       ON(IN_TENURE, shard[S].set = settled; shard[S].receipt = 0; ring = PAST_CUTOVER(S);
                     store(S, ring));
       goto quit
    :: !cut_over && OWNER(ring) == S && receipt && served -> goto repeat_cutover
    :: else
    fi;
    if
    :: receipt && boot[S] > 0 -> ON(IN_TENURE, ring = PAST_CUTOVER(S); store(S, ring))
    :: else
    fi;
    ON(FENCED, shard[T].receipt = 0);

    if
    :: aborting ->
       ON(!turnstile && shard[S].set != none, shard[S].set = settled; shard[S].tenure = RUNS + 1);
       ON(FENCED && shard[T].set == none, shard[T].rows = 0; nothing_is_lost());
       goto done
    :: else
    fi;

    /* mark, copy and verify, catch-up, arm */
    ON(IN_TENURE && shard[S].set != none, shard[S].set = leaving);
    ON(!open[S] && FENCED && shard[T].set == none, shard[T].rows = shard[S].rows; nothing_is_lost());
    ON(FENCED, shard[T].set = arriving; shard[T].arrival_epoch = NEVER; ROUND);

    /* cut-over: the turnstile, the last round, and the commit point */
    ON(IN_TENURE && shard[S].set == leaving && !open[S], turnstile = me);
    ON(FENCED, ROUND; shard[T].receipt = me; shard[T].arrival_epoch = EPOCH(ring) + 1);
    ON(true, shard[S].set = none; shard[S].receipt = me; ring = 2 * (EPOCH(ring) + 1) + T;
             store(S, ring); turnstile = 0);
    goto settle;

repeat_cutover:
    ON(IN_TENURE && shard[S].receipt == 0,
       shard[S].set = none; shard[S].receipt = shard[T].receipt; shard[S].diverged = true;
       ring = PAST_CUTOVER(T); store(S, ring));

settle:
    ON(true, ring = NEWEST; store(T, ring));
    ON(!open[T], shard[T].set = settled; shard[T].fence = 0);
    ON(!open[S], shard[S].kept = shard[S].kept | shard[S].diverged * (shard[S].rows & ~shard[T].rows);
                 shard[S].diverged = false);

    /* purge */
    ON(true, catch_up());
    ON(shard[S].set == none, shard[S].rows = 0; nothing_is_lost());

done: /* A change that ends has one owner, which serves all that was not kept. */
    ON(shard[S].tenure == me || shard[S].tenure > RUNS,
       assert(shard[S].set == none || shard[T].set == none);
       assert((required & ~(shard[shard[S].set == none].rows | shard[S].kept | shard[T].kept)) == 0));

quit:
    atomic {
        turnstile = (turnstile == me -> 0 : turnstile); operators--;
        ring = 0; cut_over = 0; served = 0; matched = 0; receipt = 0; aborting = 0;
        boot[S] = 0; boot[T] = 0
    }
}

init {
    atomic { shard[S].set = settled; if :: failing = S :: failing = T fi };
end:
    do
    :: atomic {
           runs < RUNS && operators < AT_ONCE -> runs++; operators++;
           if :: run operator(runs, false) :: run operator(runs, true) fi
       }
    :: d_step { !lagging && !boots[failing] -> copy_state(standby, shard[failing]); lagging = true }
    :: d_step { /* the failover */
           lagging -> copy_state(shard[failing], standby);
           required = required & ~unsafe; catch_up();
           boots[failing]++; open[failing] = 0; turnstile = (failing == S -> 0 : turnstile)
       }
    od
}
