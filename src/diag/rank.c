#include "diag/rank.h"

#include "base/map.h"
#include "diag/symptoms.h"

/* Linking is quadratic. Nobody reads past this many findings, so the rest are only sorted. */
#define MOST_LINKED 512
/* Something that is only suspected counts for this much of its usual cost. */
#define SUSPECTED_WEIGHT 0.5
/* Curing it gained nothing. It may still cost something once another fault is gone. */
#define NO_GAIN_WEIGHT 0.01
#define JUST_UNDER 0.99

struct entry {
	struct vd_finding finding;
	size_t order; /* in which it was found, which settles ties */
	double loss; /* its own, or that of the worst symptom that it accounts for */
	unsigned sides; /* a bit for each enum vd_side among its nodes */
	struct vd_map nodes;
	bool lost_agent; /* a launcher's failure, which no fault of the network leads to */
	int tier;
	bool placed;
};

struct ranking {
	struct entry *entries;
	size_t linked;
	bool *leads; /* [cause * linked + symptom] */
};

static double own_loss(const struct vd_finding *finding)
{
	double usual = vd_cause(finding->cause)->usual_loss;

	/* What is left over stays below whatever was found, however large it is. */
	if (finding->cause == VD_UNEXPLAINED_LOSS)
		return VD_MIN(usual, finding->loss_share.known ? finding->loss_share.value : usual);
	if (finding->trial_result == VD_TRIAL_NO_GAIN)
		return usual * NO_GAIN_WEIGHT;
	if (finding->loss_share.known)
		return finding->loss_share.value;
	return finding->certainty == VD_SUSPECTED ? usual * SUSPECTED_WEIGHT : usual;
}

/* A finding of unknown cost may be what was left over, and so stands before it. */
static void put_leftover_last(struct entry *entries, size_t count)
{
	for (struct entry *leftover = entries; leftover < entries + count; leftover++) {
		for (size_t i = 0; leftover->finding.cause == VD_UNEXPLAINED_LOSS && i < count;
		     i++) {
			const struct vd_finding *other = &entries[i].finding;

			if (other->severity != VD_NOTE && !other->loss_share.known &&
			    other->trial_result != VD_TRIAL_NO_GAIN &&
			    !vd_cause_is(other->cause, VD_HIDES_NO_LOSS))
				leftover->loss =
					VD_MIN(leftover->loss, JUST_UNDER * entries[i].loss);
		}
	}
}

/* To mend a hidden fault gains nothing until the one that hides it is cured. */
static void put_hidden_after(struct entry *entries, size_t count)
{
	for (struct entry *cure = entries; cure < entries + count; cure++) {
		for (size_t i = 0; cure->finding.uncovers.count && i < count; i++) {
			if (vd_strings_has(&cure->finding.uncovers, entries[i].finding.id))
				cure->loss = VD_MAX(cure->loss, entries[i].loss / JUST_UNDER);
		}
	}
}

/* Corrupt data and broken isolation come before any loss of speed, and notes after. */
static int tier(const struct vd_finding *finding)
{
	if (finding->severity == VD_NOTE)
		return 0;
	if (vd_cause_is(finding->cause, VD_CORRUPTS_DATA))
		return 3;
	return vd_cause_is(finding->cause, VD_BREAKS_ISOLATION) ? 2 : 1;
}

static int compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->tier != b->tier)
		return b->tier - a->tier;
	if (a->loss != b->loss)
		return a->loss > b->loss ? -1 : 1;
	if (a->finding.certainty != b->finding.certainty)
		return (int)b->finding.certainty - (int)a->finding.certainty;
	if (a->finding.severity != b->finding.severity)
		return (int)b->finding.severity - (int)a->finding.severity;
	return a->order < b->order ? -1 : a->order > b->order;
}

static bool share_a_node(const struct entry *a, const struct entry *b)
{
	vd_for_each(node, &a->finding.nodes) {
		if (vd_map_get(&b->nodes, *node, NULL))
			return true;
	}
	return false;
}

static bool share_a_nic(const struct vd_finding *a, const struct vd_finding *b)
{
	vd_for_each(nic, &a->nics) {
		if (vd_strings_has(&b->nics, *nic))
			return true;
	}
	return !a->nics.count || !b->nics.count;
}

/*
 * Two findings are on one path unless the evidence puts them apart. A host and its guest have
 * different names for a node and for a NIC, so names count only within one side.
 */
static bool on_one_path(const struct entry *cause, const struct entry *symptom)
{
	enum vd_cause_id effect = symptom->finding.cause;

	/* A job's failure has a cost only where its own error says why it failed. */
	if (symptom->lost_agent || (effect == VD_JOB_FAILED && symptom->finding.loss_share.known))
		return false;
	if (cause->sides && symptom->sides && !(cause->sides & symptom->sides))
		return true;
	if (cause->sides && symptom->sides && !share_a_node(cause, symptom))
		return vd_cause_is(effect, VD_FELT_BY_PEER);
	return share_a_nic(&cause->finding, &symptom->finding);
}

/* A machine that is only a pile of files could be any node, and so has no side to compare. */
static void locate(struct ranking *ranking, const struct vd_model *model)
{
	const struct vd_evidence *evidence = model->evidence;
	vd_automap struct vd_map sides = { 0 };
	vd_automap struct vd_map lost = { 0 };

	for (size_t i = 0; evidence->roster && i < evidence->roster->agents.count; i++) {
		if (evidence->roster->agents.at[i].fault)
			vd_map_put(&lost, vd_or(evidence->roster->agents.at[i].name, ""), 0);
	}
	vd_for_each(host, &model->hosts) {
		if (!host->machine->unnamed)
			vd_map_put(&sides, host->machine->name,
				   host->side == VD_SIDE_HOST ? VD_SIDE_HOST : VD_SIDE_VM);
	}
	for (struct entry *entry = ranking->entries; entry < ranking->entries + ranking->linked;
	     entry++) {
		entry->lost_agent = entry->finding.cause == VD_NODE_UNREACHABLE &&
				    entry->finding.subjects.count &&
				    vd_map_get(&lost, entry->finding.subjects.at[0], NULL);
		vd_for_each(node, &entry->finding.nodes) {
			size_t side;

			vd_map_put(&entry->nodes, *node, 0);
			if (vd_map_get(&sides, *node, &side))
				entry->sides |= 1U << side;
		}
	}
}

static bool leads(const struct ranking *ranking, size_t cause, size_t symptom)
{
	return ranking->leads[cause * ranking->linked + symptom];
}

static void link_entries(struct ranking *ranking)
{
	vd_autofree struct vd_symptoms *symptoms = vd_new(struct vd_symptoms);

	vd_symptoms_fill(symptoms);
	for (size_t i = 0; i < ranking->linked; i++) {
		struct entry *cause = &ranking->entries[i];

		for (size_t j = 0; j < ranking->linked; j++) {
			const struct entry *symptom = &ranking->entries[j];

			if (!symptoms->follows[cause->finding.cause][symptom->finding.cause] ||
			    cause->finding.trial_result == VD_TRIAL_NO_GAIN || !cause->tier ||
			    !symptom->tier || !on_one_path(cause, symptom))
				continue;
			ranking->leads[i * ranking->linked + j] = true;
			if (cause->finding.certainty != VD_SUSPECTED)
				cause->loss = VD_MAX(cause->loss, own_loss(&symptom->finding));
		}
	}
}

/* Whether some third finding stands between the two. */
static bool leads_through_another(const struct ranking *ranking, size_t cause, size_t symptom)
{
	for (size_t via = 0; via < ranking->linked; via++) {
		if (leads(ranking, cause, via) && leads(ranking, via, symptom))
			return true;
	}
	return false;
}

static bool waits_for_a_cause(const struct ranking *ranking, size_t symptom)
{
	for (size_t cause = 0; cause < ranking->linked; cause++) {
		if (leads(ranking, cause, symptom) && !ranking->entries[cause].placed)
			return true;
	}
	return false;
}

static size_t next_in_rank(const struct ranking *ranking)
{
	size_t best = ranking->linked;

	for (size_t i = 0; i < ranking->linked; i++) {
		const struct entry *entry = &ranking->entries[i];

		if (!entry->placed &&
		    (best == ranking->linked || compare(entry, &ranking->entries[best]) < 0) &&
		    !waits_for_a_cause(ranking, i))
			best = i;
	}
	return best;
}

/* Symptoms are placed after their causes, so each cause's chain grows in order. */
static void tell_causes(struct ranking *ranking, size_t symptom)
{
	struct vd_finding *finding = &ranking->entries[symptom].finding;

	for (size_t i = 0; i < ranking->linked; i++) {
		struct vd_finding *cause = &ranking->entries[i].finding;

		if (!leads(ranking, i, symptom))
			continue;
		vd_strings_add_once(&cause->chain, finding->id);
		if (!vd_strings_has(&finding->caused_by, cause->id) &&
		    !leads_through_another(ranking, i, symptom))
			vd_strings_add(&finding->caused_by, cause->id);
	}
}

void vd_findings_rank(struct vd_findings *findings, const struct vd_model *model)
{
	size_t count = findings->count, linked = VD_MIN(count, MOST_LINKED);
	vd_autofree struct entry *entries = vd_alloc(count, sizeof(*entries));
	vd_autofree bool *matrix = vd_alloc(linked * linked, sizeof(*matrix));
	vd_autofree size_t *ranked = vd_alloc(linked, sizeof(*ranked));
	struct ranking ranking = { entries, linked, matrix };

	for (size_t i = 0; i < count; i++) {
		vd_strings_clear(&findings->at[i].caused_by);
		vd_strings_clear(&findings->at[i].chain);
		entries[i] = (struct entry){ findings->at[i], i, own_loss(&findings->at[i]),
					     .tier = tier(&findings->at[i]) };
	}
	put_hidden_after(entries, count);
	put_leftover_last(entries, count);
	qsort(entries, count, sizeof(*entries), compare);
	locate(&ranking, model);
	link_entries(&ranking);
	for (size_t i = 0; i < linked; i++) {
		ranked[i] = next_in_rank(&ranking);
		entries[ranked[i]].placed = true;
		tell_causes(&ranking, ranked[i]);
	}
	for (size_t i = 0; i < count; i++) {
		findings->at[i] = entries[i < linked ? ranked[i] : i].finding;
		vd_map_clear(&entries[i].nodes);
	}
}
