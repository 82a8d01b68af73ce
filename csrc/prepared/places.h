/* Where a job keeps what belongs to one patient. */
#ifndef DK_PLACES_H
#define DK_PLACES_H
#include "prepared/sharing.h"

static inline int64_t patient_at(const dk_job *job, int64_t position) {
    return job->chosen ? job->chosen[position] : position;
}

static inline int64_t schedule_of(const dk_job *job, int64_t patient) {
    return job->schedule_of ? job->schedule_of[patient] : job->schedules > 1 ? patient : 0;
}

/* Where a patient's samples lie among the job's. */
static inline piece samples_of(const dk_job *job, int64_t patient) {
    if (!job->sample_start) return (piece){0, job->sample_count};
    int64_t own = job->order == DK_IN_ORDER ? schedule_of(job, patient) : patient;
    return (piece){job->sample_start[own], job->sample_start[own + 1]};
}

#endif
