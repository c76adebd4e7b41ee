/* Makes the file-system calls that vCANN-RT makes in a container, with the same flags and modes.
 *
 *   vcannrt_stand_in newer|older SHM_ID
 *
 * The two builds differ in their statistics file. It prints how many runs have used the chip's scheduler.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SCHEDULER_SIZE = 5872, OLDER_SIZE = 183208, NEWER_SIZE = 209616 };

static void need(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static uint32_t *map(int file, off_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    need(memory != MAP_FAILED, "mmap");
    return memory;
}

static uint32_t *map_at_least(const char *name, off_t size) {
    struct stat status;
    int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    need(file >= 0 && fstat(file, &status) == 0, name);
    need(status.st_size >= size || ftruncate(file, size) == 0, "grow");
    return map(file, size);
}

static void attach_newer(const char *name) {
    struct stat status;
    int file = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600);
    if (file >= 0)
        need(ftruncate(file, NEWER_SIZE) == 0, "size");
    else if (errno == EEXIST)
        file = shm_open(name, O_RDWR, 0);
    need(file >= 0 && flock(file, LOCK_EX) == 0 && fstat(file, &status) == 0, name);
    need(status.st_size == NEWER_SIZE, "the statistics have another size");
    const uint32_t header[] = {0x53544133, 3, NEWER_SIZE, 100};
    uint32_t *words = map(file, NEWER_SIZE);
    need(words[0] == 0 || words[0] == header[0], "the statistics have another header");
    memcpy(words, header, sizeof header);
}

int main(int count, char **arguments) {
    char path[256];
    need(count == 3, "usage");
    snprintf(path, sizeof path, "/var/log/enpu/vcann-rt/%d.log", getpid());
    need(creat(path, 0640) >= 0, path);
    for (int allocation = 0; allocation < 2; allocation++) {
        int lock = open("/run/enpu/vcann-rt/memctl.lock", O_CREAT | O_RDONLY, 0);
        need(lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0, "memctl.lock");
        close(lock);
    }
    uint32_t *runs = map_at_least(arguments[2], SCHEDULER_SIZE);
    snprintf(path, sizeof path, "%s_stats", arguments[2]);
    if (strcmp(arguments[1], "newer") == 0)
        attach_newer(path);
    else
        map_at_least(path, OLDER_SIZE)[183200 / 4] = 0x495A4546;
    printf("%u\n", ++*runs);
    return 0;
}
