/*
 * Holds the commands' output for --fold, so that what is equal can be printed once at the end. A
 * transcript is all that one command has written to one of its two streams. Transcripts that begin
 * alike share those lines, so a thousand equal ones take the memory of one.
 */
#pragma once

#include "job/job.h"

struct transcripts;

/* The request must outlive the result, and have its hosts. */
struct transcripts *transcripts_create(const struct job_request *request, bool json,
                                       struct error *error);

/* Accepts NULL. */
void transcripts_destroy(struct transcripts *self);

/*
 * Takes output as struct job_observer does, on any thread. Once the lines that are held take 64
 * MiB, it prints them and begins afresh, so it may block.
 */
bool transcripts_add(struct transcripts *self, const struct job_output *output,
                     struct error *error);

/*
 * Prints each distinct transcript once, with its hosts in front of each line, and forgets them all.
 * It prints nothing while another thread is blocked in transcripts_add.
 */
bool transcripts_print(struct transcripts *self, struct error *error);
