/* A stand-in for Huawei's libdcmi, steered by dcmi.py through the file `<this library>.state`, which every
 * process maps. Results are written at literal byte offsets, as a check on the product's structures. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

typedef int64_t i64;
typedef uint32_t u32;

/* dcmi.py reads these two declarations: keep to i64 and char, with literal sizes. */
struct chip {
    i64 card, chip, logic, physical, pci_device, bus, board, die, ring, partner, cores, cpus;
    i64 health, temperature, power, voltage, memory_total, memory_used, memory_temperature, memory_bandwidth;
    i64 ai_core, ai_cpu, control_cpu, vector, overall, cube, frequency, ecc[6], network, packets, crc_errors;
    i64 fault_count, faults[128], process_count, pids[64], process_bytes[64];
    i64 vnpu_ids[16], vnpu_cores[16], vnpu_cpus[16], vnpu_in_use[16], vnpu_percent[16], vnpu_used_kib[16];
    i64 dead, held, busy_calls, shared, resets, boot_polls, booting;
    i64 ip4[4], ip6[16], super_pod, sdid;
    char name[32], vnpu_templates[256];
};
struct node {
    i64 chip_count, die_policy, vnpu_mode, blank_combined_rates, sample_microseconds, read_only_root;
    i64 in_container, vnpus_on_910c;
    i64 event_count, event_chips[256], event_codes[256], event_severities[256], event_assertions[256];
    i64 rule_count, rule_chips[16], rule_actions[16];
    char driver_version[64], rule_functions[1024], file_root[1024];
};

enum { BAD_PARAMETER = -8001, NOT_PERMITTED = -8002, INTERNAL = -8005, NO_DEVICE = -8008, NOT_READY = -8012,
       BUSY = -8013, FILE_FAILED = -8014, OCCUPIED = -8020, UNSUPPORTED = -8255, HANG = 1, CRASH = 2, ANY = -1, A2 = 0xd802, A3 = 0xd803, P310 = 0xd500 };

static struct node *node;
static struct chip *chips;
static int state_file;
static char dead_at_init[64]; /* by logic id: the table of cards is built once for a process */

#define PUT(type, buffer, offset, value) do { type put = (value); \
    memcpy((char *)(buffer) + (offset), &put, sizeof put); } while (0)
#define ENTER(chip) do { int code = obey(__func__, chip); if (code) return code; } while (0)
#define CHIP struct chip *chip = find(card, id); if (!chip) return node ? BAD_PARAMETER : NOT_READY; \
    if (chip->dead) return NO_DEVICE; \
    ENTER(chip)
#define EACH(each) for (struct chip *each = chips; each < chips + node->chip_count; each++)
#define SLOTS(slot) for (int slot = 0; slot < 16; slot++)

static i64 action_for(const char *function, struct chip *chip) {
    for (i64 rule = __atomic_load_n(&node->rule_count, __ATOMIC_ACQUIRE); rule-- > 0;) {
        const char *name = node->rule_functions + 64 * rule;
        i64 target = node->rule_chips[rule];
        if ((!*name || !strcmp(name, function)) && (target == ANY || (chip && chip->physical == target)))
            return node->rule_actions[rule];
    }
    return 0;
}

static int obey(const char *function, struct chip *chip) {
    i64 action;
    if (!node) return NOT_READY;
    while ((action = action_for(function, chip)) == HANG) usleep(50000);
    if (action == CRASH) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(SIGSEGV);
    }
    if (!action && chip && chip->busy_calls > 0) return chip->busy_calls--, BUSY;
    return action;
}

/* A card with a dead chip gets id -1, except that a 910C in single-die mode needs only one living die. */
static int is_listed(int card) {
    int living = 0, dead = 0;
    EACH(chip) if (chip->card == card) dead += dead_at_init[chip->logic], living += !dead_at_init[chip->logic];
    return living && (!dead || (chips->pci_device == A3 && node->die_policy == 1));
}

/* A dead die's slot keeps logic id 0, and a card's slots are sorted by logic id. */
static struct chip *find(int card, int id) {
    if (!node || !is_listed(card)) return NULL;
    EACH(dead) if (dead->card == card && dead_at_init[dead->logic]) {
        EACH(living) if (living->card == card && living != dead && id == 1) return living;
        return id ? NULL : chips;
    }
    EACH(chip) if (chip->card == card && chip->chip == id) return chip;
    return NULL;
}

/* Files. Every path is under `file_root`, which is empty in a pod. */

static const char *rooted(const char *path) {
    static char full[PATH_MAX];
    snprintf(full, sizeof full, "%s%s", node->file_root, path);
    return full;
}

/* `read_only_root` imitates a pod's root file system, because permission bits do not stop the root user. */
static FILE *open_file(const char *path, const char *mode) {
    char resolved[PATH_MAX];
    int is_volume = !strncmp(path, "/run/", 5) || !strncmp(path, "/var/log/", 9);
    int is_null = realpath(rooted(path), resolved) && !strcmp(resolved, "/dev/null");
    if (node->read_only_root && strcmp(mode, "r") && !is_volume && !is_null) return NULL;
    return fopen(rooted(path), mode);
}

/* The library ignores a failure to write its log. */
static void log_change(const char *function, struct chip *chip, int code) {
    FILE *log = open_file("/var/log/nputools_LOG_OP.log", "a");
    if (log) fprintf(log, "%s %d %d\n", function, (int)chip->physical, code), fclose(log);
}

/* Says whether /etc/vnpu.cfg asks for vNPUs to be remade at boot. A missing file is made, saying yes. */
static int read_vnpu_config(int *recover) {
    FILE *lock = open_file("/run/vnpu_cfg_lock/vnpu_cfg_lock_flag", "a"), *file;
    if (!lock) return OCCUPIED;
    flock(fileno(lock), LOCK_EX);
    if (access(rooted("/etc/vnpu.cfg"), F_OK) && (file = open_file("/etc/vnpu.cfg", "w")))
        fputs("vnpu_config_recover:enable\n[vnpu-config start]\n[vnpu-config end]\n", file), fclose(file);
    int code = FILE_FAILED;
    char line[256];
    if ((file = open_file("/etc/vnpu.cfg", "r"))) {
        code = INTERNAL;
        while (code && fgets(line, sizeof line, file))
            if (!strncmp(line, "vnpu_config_recover:", 20)) *recover = !strncmp(line + 20, "enable", 6), code = 0;
        fclose(file);
    }
    fclose(lock);
    return code;
}

/* Lists a vNPU in /etc/vnpu.cfg or, without a template, takes it off the list. */
static int record_vnpu(struct chip *chip, u32 vnpu, const char *template) {
    int recover, code = read_vnpu_config(&recover);
    if (code || !recover) return code;
    char key[32], line[256], *text;
    size_t size;
    snprintf(key, sizeof key, "%d:%u:", (int)chip->physical, vnpu);
    FILE *file = open_file("/etc/vnpu.cfg", "r"), *edited = open_memstream(&text, &size);
    while (fgets(line, sizeof line, file)) {
        if (template && !strncmp(line, "[vnpu-config end]", 17))
            fprintf(edited, "%snpu-smi set -t create-vnpu -i %d -c %d -f %s -v %u\n", key, (int)chip->card, (int)chip->chip, template, vnpu);
        if (strncmp(line, key, strlen(key))) fputs(line, edited);
    }
    fclose(file), fclose(edited);
    if ((file = open_file("/etc/vnpu.cfg", "w"))) fputs(text, file), fclose(file);
    free(text);
    return file ? 0 : FILE_FAILED;
}

/* The first list of processes that exists is opened for writing too, although it is only read. */
static int open_process_list(void) {
    const char *places[] = {"/host-etc/custom_process.cfg", "/host/etc/custom_process.cfg", "/etc/custom_process.cfg"};
    for (int index = 0; index < 3; index++) if (!access(rooted(places[index]), F_OK)) {
        FILE *file = open_file(places[index], "r+");
        return file ? fclose(file) : FILE_FAILED;
    }
    return 0;
}

#ifdef WITH_DEPENDENCY
int dsmi_start(void);
#endif

int dcmi_init(void) {
#ifdef WITH_DEPENDENCY
    if (dsmi_start()) return NOT_READY;
#endif
    if (!node) {
        Dl_info self;
        char path[4200];
        dladdr(&node, &self);
        snprintf(path, sizeof path, "%s.state", self.dli_fname);
        if ((state_file = open(path, O_RDWR | O_CLOEXEC)) < 0) return FILE_FAILED;
        node = mmap(NULL, lseek(state_file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, state_file, 0);
        chips = (struct chip *)(node + 1);
        open(rooted("/dev/davinci_manager"), O_RDONLY | O_CLOEXEC); /* until the process ends */
    }
    EACH(chip) dead_at_init[chip->logic] = chip->dead;
    mkdir(rooted("/run/vnpu_cfg_lock"), 0700);
    return obey(__func__, NULL);
}

/* Identity */

int dcmi_get_card_list(int *count, int *cards, int room) {
    ENTER(NULL);
    *count = 0;
    EACH(chip) if (chip->chip == 0 && *count < room) cards[(*count)++] = is_listed(chip->card) ? chip->card : -1;
    return 0;
}
int dcmi_get_device_num_in_card(int card, int *count) {
    ENTER(NULL);
    *count = 0;
    EACH(chip) *count += chip->card == card;
    return *count ? 0 : BAD_PARAMETER;
}
int dcmi_get_device_id_in_card(int card, int *count, int *mcu, int *cpu) {
    int code = dcmi_get_device_num_in_card(card, count);
    *mcu = *count, *cpu = -1;
    return code;
}
/* These two are answered by the host, so only a rule that names them applies. */
static int obey_if_named(const char *function, struct chip *chip) {
    return action_for("", chip) || !action_for(function, chip) ? 0 : obey(function, chip);
}
int dcmi_get_device_logic_id(int *logic, int card, int id) {
    struct chip *chip = find(card, id);
    if (!chip) return BAD_PARAMETER;
    *logic = chip->logic;
    return obey_if_named(__func__, chip);
}
int dcmi_get_device_phyid_from_logicid(u32 logic, u32 *physical) {
    EACH(chip) if (chip->logic == logic) return *physical = chip->physical, obey_if_named(__func__, chip);
    return NO_DEVICE;
}
int dcmi_get_driver_version(char *out, u32 room) { ENTER(NULL); snprintf(out, room, "%s", node->driver_version); return 0; }
int dcmi_get_dcmi_version(char *out, u32 room) { ENTER(NULL); snprintf(out, room, "%s", node->driver_version); return 0; }
int dcmi_get_multi_die_policy(int *out) { ENTER(NULL); *out = node->die_policy; return chips->pci_device == A3 ? 0 : UNSUPPORTED; }
int dcmi_get_vdevice_mode(int *out) {
    ENTER(NULL);
    *out = node->vnpu_mode;
    if (chips->pci_device == A3) return node->vnpus_on_910c ? 0 : NOT_PERMITTED; /* as in a container */
    return chips->pci_device == P310 && node->in_container ? NOT_PERMITTED : 0;
}

static int chip_info(struct chip *chip, char *out) {
    strcpy(out, "Ascend"), strcpy(out + 32, chip->name), strcpy(out + 64, "V1");
    PUT(u32, out, 96, chip->cores);
    return 0;
}
int dcmi_get_device_chip_info(int card, int id, char *out) { CHIP; return chip_info(chip, out); }
int dcmi_get_device_chip_info_v2(int card, int id, char *out) { CHIP; memset(out, 0, 132); return chip_info(chip, out); }
int dcmi_get_device_board_info(int card, int id, u32 *out) { CHIP; out[0] = chip->board, out[3] = card; return 0; }
int dcmi_get_mainboard_id(int card, int id, u32 *out) { CHIP; *out = 0x18; return 0; }
int dcmi_get_device_pcie_info_v2(int card, int id, u32 *out) {
    CHIP;
    out[0] = 0x19e5, out[2] = chip->pci_device, out[5] = chip->bus;
    return 0;
}
int dcmi_get_device_die_v2(int card, int id, int kind, u32 *out) {
    CHIP;
    for (int word = 0; word < 5; word++) out[word] = chip->die ? (kind == 1 ? chip->die : 0xBAD) + word : 0;
    return 0;
}
int dcmi_get_product_type(int card, int id, char *out, int room) {
    CHIP;
    if (chip->pci_device != P310) return UNSUPPORTED;
    snprintf(out, room, find(card, 1) ? "Atlas 300I Duo" : "Atlas 300I Pro");
    return 0;
}
int dcmi_get_card_elabel_v2(int card, char *out) { int id = 0; CHIP; sprintf(out + 1024, "SERIAL%d", card); return 0; }
int dcmi_get_topo_info_by_device_id(int card, int id, int other_card, int other_id, int *out) {
    CHIP;
    struct chip *other = find(other_card, other_id);
    if (!other) return BAD_PARAMETER;
    if (chip->pci_device == P310) return UNSUPPORTED;
    if (chip->pci_device == A3) *out = card == other_card ? 6 : 7;
    else *out = chip->ring < 0 ? 6 : chip->ring == other->ring ? 3 : 1; /* a 910B's 6 is "unknown" */
    return 0;
}
int dcmi_get_netdev_brother_device(int card, int id, int *out) {
    CHIP;
    *out = chip->partner;
    return chip->pci_device == A3 ? 0 : UNSUPPORTED;
}

/* Readings */

int dcmi_get_device_health(int card, int id, u32 *out) { CHIP; *out = chip->health; return 0; }
int dcmi_get_device_temperature(int card, int id, int *out) { CHIP; *out = chip->temperature; return 0; }
int dcmi_get_device_voltage(int card, int id, u32 *out) { CHIP; *out = chip->voltage; return 0; }
int dcmi_get_device_power_info(int card, int id, int *out) { CHIP; *out = chip->power; return chip->pci_device == P310 ? UNSUPPORTED : 0; }
int dcmi_mcu_get_power_info(int card, int *out) { int id = 0; CHIP; *out = chip->power; return chip->pci_device == P310 ? 0 : UNSUPPORTED; }
int dcmi_get_device_errorcode_v2(int card, int id, int *count, u32 *out, u32 room) {
    CHIP;
    *count = chip->fault_count;
    for (u32 index = 0; index < chip->fault_count && index < room; index++) out[index] = chip->faults[index];
    return 0;
}
int dcmi_get_device_frequency(int card, int id, int kind, u32 *out) {
    CHIP;
    *out = kind == 7 ? chip->frequency : kind == 9 ? 1800 : 2000;
    return kind == 7 || (chip->pci_device != P310 && (kind == 9 || kind == 2)) ? 0 : UNSUPPORTED;
}
int dcmi_get_device_utilization_rate(int card, int id, int kind, u32 *out) {
    CHIP;
    if (chip->pci_device == P310 && kind > 12) return UNSUPPORTED;
    switch (kind) {
    case 2: return *out = chip->ai_core, 0;
    case 3: return *out = chip->ai_cpu, 0;
    case 4: return *out = chip->control_cpu, 0;
    case 12: return *out = chip->vector, 0;
    case 13: return *out = chip->overall, 0;
    case 14: return *out = chip->cube, 0;
    }
    return UNSUPPORTED;
}
int dcmi_get_device_multi_utilization_rate(int card, int id, u32 *out) {
    CHIP;
    if (chip->pci_device == P310) return UNSUPPORTED;
    if (!node->blank_combined_rates) out[0] = chip->cube, out[1] = chip->vector, out[2] = chip->ai_core, out[3] = chip->overall;
    return 0;
}
int dcmi_get_device_hbm_info(int card, int id, char *out) {
    CHIP;
    if (chip->pci_device == P310) return UNSUPPORTED;
    PUT(i64, out, 0, chip->memory_total); PUT(u32, out, 8, 1600); PUT(i64, out, 16, chip->memory_used);
    PUT(int, out, 24, chip->memory_temperature); PUT(u32, out, 28, chip->memory_bandwidth);
    return 0;
}
int dcmi_get_device_memory_info_v3(int card, int id, char *out) {
    CHIP;
    if (chip->pci_device != P310) return UNSUPPORTED;
    memset(out, 0, 112);
    PUT(i64, out, 0, chip->memory_total); PUT(i64, out, 8, chip->memory_total - chip->memory_used); PUT(u32, out, 16, 451);
    return 0;
}
int dcmi_get_device_ecc_info(int card, int id, int kind, u32 *out) {
    CHIP;
    if (kind != (chip->pci_device == P310 ? 0 : 2)) return UNSUPPORTED;
    memset(out, 0xEE, 36); /* newer drivers write more than their header says */
    out[0] = 1;
    for (int index = 0; index < 6; index++) out[1 + index] = chip->ecc[index];
    return 0;
}
int dcmi_get_device_resource_info(int card, int id, char *out, int *count) {
    CHIP;
    *count = chip->process_count;
    for (int index = 0; index < *count && index < 64; index++) {
        PUT(int, out, 16 * index, chip->pids[index]); PUT(i64, out, 16 * index + 8, chip->process_bytes[index]);
    }
    return 0;
}

/* Fault events. Each process has one thread, which reuses one structure and replays nothing. */

struct event_filter { uint64_t flags; u32 code; uint8_t severity, part, reserved[32]; };
static void (*subscriber)(char *);
static i64 events_sent;

static void await_change(int changes, int milliseconds) {
    char notices[256];
    poll(&(struct pollfd){changes, POLLIN}, 1, milliseconds);
    while (read(changes, notices, sizeof notices) > 0) continue;
}

static void *send_events(void *unused) {
    static char event[360] __attribute__((aligned(8)));
    char path[32];
    int changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK); /* fast polling would count as the daemon's CPU */
    snprintf(path, sizeof path, "/proc/self/fd/%d", state_file);
    int pause = inotify_add_watch(changes, path, IN_ATTRIB) < 0 ? 20 : 1000;
    for (;; await_change(changes, pause)) while (events_sent < __atomic_load_n(&node->event_count, __ATOMIC_ACQUIRE)) {
        int slot = events_sent++ % 256;
        memset(event, 0xEE, sizeof event);
        PUT(int, event, 0, 0); PUT(u32, event, 8, node->event_codes[slot]); PUT(uint16_t, event, 12, node->event_chips[slot]);
        PUT(uint8_t, event, 18, node->event_severities[slot]); PUT(uint8_t, event, 19, node->event_assertions[slot]);
        subscriber(event);
    }
    return unused;
}
int dcmi_subscribe_fault_event(int card, int id, struct event_filter filter, void (*callback)(char *)) {
    pthread_t thread;
    ENTER(NULL);
    if (card != ANY || id != ANY || filter.flags || !callback) return BAD_PARAMETER;
    if (subscriber) return OCCUPIED;
    subscriber = callback, events_sent = node->event_count;
    return pthread_create(&thread, NULL, send_events, NULL) ? INTERNAL : 0;
}

/* vNPUs, sharing and reset */

static int vnpu_count(struct chip *chip) { int count = 0; SLOTS(slot) count += chip->vnpu_ids[slot] != 0; return count; }
static i64 taken(struct chip *chip, i64 *sizes) { i64 sum = 0; SLOTS(slot) if (chip->vnpu_ids[slot]) sum += sizes[slot]; return sum; }
static i64 total_cpus(struct chip *chip) { return chip->cpus + (chip->pci_device == A2 && vnpu_count(chip)); }
static void put_computing(char *out, i64 cores, i64 cpus, i64 mib) {
    PUT(float, out, 0, cores); PUT(i64, out, 24, mib); PUT(uint16_t, out, 54, cpus);
}

static int query_vnpu(struct chip *chip, int activity, char *out) {
    if (activity && chip->pci_device != P310) return UNSUPPORTED;
    SLOTS(slot) if (chip->vnpu_ids[slot] && chip->vnpu_ids[slot] == *(u32 *)out) {
        i64 mib = chip->memory_total * chip->vnpu_cores[slot] / chip->cores;
        if (activity) {
            PUT(u32, out, 112 + 60, chip->vnpu_percent[slot]); PUT(i64, out, 112 + 64, mib * 1024);
            PUT(i64, out, 112 + 72, mib * 1024 - chip->vnpu_used_kib[slot]);
            return 0;
        }
        memcpy(out + 8, chip->vnpu_templates + 16 * slot, 16);
        PUT(u32, out, 28, chip->vnpu_in_use[slot]);
        put_computing(out + 112, chip->vnpu_cores[slot], chip->vnpu_cpus[slot], mib);
        return 0;
    }
    return NO_DEVICE;
}

static int query_hccs(struct chip *chip, int width, char *out) {
    if (chip->pci_device == P310 && !find(chip->card, 1)) return UNSUPPORTED;
    for (int link = 1; link < 8; link++) {
        i64 counts[] = {chip->packets + link, 2 * chip->packets + link, chip->crc_errors};
        for (int kind = 0; kind < 3; kind++) memcpy(out + width * (16 * kind + link), counts + kind, width);
    }
    return 0;
}

int dcmi_get_device_info(int card, int id, int main, u32 sub, char *out, u32 *size) {
    CHIP;
    char command[32];
    snprintf(command, sizeof command, "dcmi_info_%d_%u", main, sub);
    int code = obey(command, chip), count = 0;
    if (code) return code;
    switch (main * 100 + sub) {
    case 5200: case 5205: return *size == 264 ? query_vnpu(chip, sub == 5, out) : BAD_PARAMETER;
    case 1603: return *size == 512 ? query_hccs(chip, 4, out) : BAD_PARAMETER;
    case 1605: return *size == 1024 ? query_hccs(chip, 8, out) : BAD_PARAMETER;
    case 5201:
        if (*size != 360) return BAD_PARAMETER;
        SLOTS(slot) if (chip->vnpu_ids[slot]) PUT(u32, out, 4 + 4 * count++, chip->vnpu_ids[slot]);
        PUT(u32, out, 0, count);
        put_computing(out + 208, chip->cores, total_cpus(chip), chip->memory_total);
        return 0;
    case 5202:
        if (*size != 224) return BAD_PARAMETER;
        put_computing(out + 72, chip->cores - taken(chip, chip->vnpu_cores), total_cpus(chip) - taken(chip, chip->vnpu_cpus), 0);
        return 0;
    case 1201:
        if (*size != 48) return BAD_PARAMETER;
        PUT(u32, out, 0, chip->sdid); PUT(u32, out, 4, 384); PUT(u32, out, 8, chip->super_pod); PUT(u32, out, 12, chip->sdid >> 22);
        return chip->pci_device == A3 ? 0 : UNSUPPORTED;
    case 5600:
        if (*size != 12) return BAD_PARAMETER;
        PUT(uint16_t, out, 0, chip->crc_errors + 1); PUT(uint16_t, out, 2, chip->crc_errors + 2);
        return chip->pci_device == A3 ? 0 : UNSUPPORTED;
    }
    return UNSUPPORTED;
}

static int add_vnpu(struct chip *chip, const char *name, u32 *out) {
    int cores, cpus, parsed = sscanf(name, "vir%d_%dc", &cores, &cpus);
    if (parsed < 1 || strlen(name) > 15) return BAD_PARAMETER;
    if (parsed == 1) cpus = cores;
    if (taken(chip, chip->vnpu_cores) + cores > chip->cores || taken(chip, chip->vnpu_cpus) + cpus > 7) return OCCUPIED;
    SLOTS(slot) if (!chip->vnpu_ids[slot]) {
        strncpy(chip->vnpu_templates + 16 * slot, name, 16);
        chip->vnpu_cores[slot] = cores, chip->vnpu_cpus[slot] = cpus;
        chip->vnpu_in_use[slot] = chip->vnpu_percent[slot] = chip->vnpu_used_kib[slot] = 0;
        __atomic_store_n(chip->vnpu_ids + slot, *out = 100 + 16 * chip->physical + slot, __ATOMIC_RELEASE);
        return 0;
    }
    return OCCUPIED;
}
int dcmi_create_vdevice(int card, int id, u32 *request, u32 *out) {
    CHIP;
    if (request[0] != UINT32_MAX || request[1] != UINT32_MAX) return BAD_PARAMETER;
    if (chip->pci_device == A3 && !node->vnpus_on_910c) return UNSUPPORTED;
    flock(state_file, LOCK_EX);
    int code = add_vnpu(chip, (char *)request + 8, out);
    if (!code && (code = record_vnpu(chip, *out, (char *)request + 8))) /* the vNPU is made, and then undone */
        SLOTS(slot) if (chip->vnpu_ids[slot] == *out) chip->vnpu_ids[slot] = 0;
    flock(state_file, LOCK_UN);
    log_change(__func__, chip, code);
    return code ? code : obey("dcmi_after_create", chip);
}
int dcmi_set_destroy_vdevice(int card, int id, u32 vnpu) {
    CHIP;
    int recover, code = read_vnpu_config(&recover);
    if (code) return code;
    if (vnpu == 65535) return memset(chip->vnpu_ids, 0, sizeof chip->vnpu_ids), 0;
    SLOTS(slot) if (vnpu && chip->vnpu_ids[slot] == vnpu) {
        flock(state_file, LOCK_EX);
        if (!(code = chip->vnpu_in_use[slot] ? OCCUPIED : record_vnpu(chip, vnpu, NULL))) chip->vnpu_ids[slot] = 0;
        flock(state_file, LOCK_UN);
        return log_change(__func__, chip, code), code;
    }
    return NO_DEVICE;
}
int dcmi_get_device_share_enable(int card, int id, int *out) { CHIP; *out = chip->shared; return 0; }
int dcmi_set_device_share_enable(int card, int id, int flag) {
    CHIP;
    for (int slot = 0; slot < 2; slot++) { /* a 910C stops at the first die that refuses, and undoes nothing */
        struct chip *each = chip->pci_device == A3 ? find(card, slot) : chip;
        if (each && each->held && each->shared != flag) return log_change(__func__, each, BUSY), BUSY;
        if (each) each->shared = flag;
    }
    return 0;
}
static int is_hit(struct chip *each, struct chip *chip, int card, int partner) {
    for (int slot = 0; slot < 2; slot++) if (each == find(card, slot) || each == find(partner, slot)) return 1;
    return chip->pci_device == A2 && chip->ring >= 0;
}
int dcmi_set_device_reset(int card, int id, int channel) {
    struct chip *chip = find(card, id);
    if (!chip) return BAD_PARAMETER;
    ENTER(chip);
    if (channel != 1 || (chip->pci_device == P310 && id)) return UNSUPPORTED;
    if (chip->pci_device == A2 && chip->ring < 0 && node->in_container) return NOT_PERMITTED;
    int code = 0, partner = -1;
    EACH(each) if (each->card == card) partner = each->partner;
    if (chip->pci_device != P310) {
        code = open_process_list();
        EACH(each) if (!code && !each->dead) code = obey("dcmi_get_device_resource_info", each); /* of the whole node */
    }
    if (!code && chip->pci_device == A3) code = obey("dcmi_get_netdev_brother_device", chip);
    if (!code && partner >= 0 && !is_listed(partner)) code = INTERNAL;
    EACH(each) if (!code && each->held && is_hit(each, chip, card, partner)) code = OCCUPIED;
    log_change(__func__, chip, code);
    EACH(each) if (!code && is_hit(each, chip, card, partner))
        each->resets++, each->dead = each->health = each->fault_count = each->process_count = 0, each->booting = each->boot_polls;
    return code;
}
int dcmi_get_device_boot_status(int card, int id, int *out) {
    CHIP;
    *out = chip->booting ? (chip->booting--, 3) : 16;
    return 0;
}

/* Links */

static int sample(struct chip *chip, int milliseconds) {
    if (milliseconds < 1 || milliseconds > 1000) return BAD_PARAMETER;
    if (vnpu_count(chip)) return NOT_PERMITTED;
    return usleep(node->sample_microseconds), 0;
}
int dcmi_get_hccs_link_bandwidth_info(int card, int id, char *out) {
    CHIP;
    if (chip->pci_device == P310) return UNSUPPORTED;
    for (int link = 1; link < 8; link++) { PUT(double, out, 24 + 8 * link, link); PUT(double, out, 152 + 8 * link, link / 2.0); }
    return sample(chip, *(int *)out);
}
int dcmi_get_pcie_link_bandwidth_info(int card, int id, u32 *out) {
    CHIP;
    if (chip->pci_device != A2) return UNSUPPORTED;
    for (int row = 0; row < 7; row++) out[1 + 3 * row] = 10 * row, out[2 + 3 * row] = 10 * row + 9, out[3 + 3 * row] = 10 * row + 4;
    return sample(chip, out[0]);
}
int dcmi_get_rdma_bandwidth_info(int card, int id, int port, u32 milliseconds, u32 *out) {
    CHIP;
    if (port || milliseconds < 100) return BAD_PARAMETER;
    out[0] = 1200, out[1] = 3400;
    return usleep(node->sample_microseconds), chip->pci_device == P310 ? UNSUPPORTED : 0;
}
/* The caller chooses the family. A port with no address of that family is an error, not 0.0.0.0. */
int dcmi_get_device_ip(int card, int id, int kind, int port, char *address, char *mask) {
    CHIP;
    if (kind != 1 || port || chip->pci_device == P310) return UNSUPPORTED;
    int is_v6 = address[16] == 1;
    i64 *octets = is_v6 ? chip->ip6 : chip->ip4;
    if (!octets[0]) return -8023;
    for (int n = 0; n < (is_v6 ? 16 : 4); n++) address[n] = octets[n], mask[n] = n < 3 ? 255 : 0;
    return 0;
}
int dcmi_get_device_network_health(int card, int id, int *out) { CHIP; *out = chip->network; return chip->pci_device == P310 ? UNSUPPORTED : 0; }
