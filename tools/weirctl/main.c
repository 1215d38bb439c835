/* weirctl: controls a running weir. */
#include <glib.h>
#include <locale.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/config/model.h"
#include "weir/control/connection.h"
#include "weir/control/pieces.h"

#include "arguments.h"
#include "help.h"
#include "rows.h"
#include "stream.h"
#include "upload.h"
#include "views.h"

enum status { STATUS_OK, STATUS_REFUSED, STATUS_UNUSABLE };

struct request_session {
    const struct invocation *invocation;
    const struct view *view;
    FILE *connection;
    struct table table; /* of a streamed listing */
    size_t printed;     /* rows that were cut from its last page */
    size_t joined;      /* rows of one JSON object so far */
    json_t *result;     /* of any other command */
};

static enum status print_error(enum status status, const char *cause)
{
    fflush(stdout);
    print_line(stderr, "weirctl: ", cause);
    return status;
}

/* A listing's JSON lines and a capture's bytes must not have an error among them. */
static enum status report_error(const struct invocation *invocation, enum status status,
                                json_t *error)
{
    const char *reason = text_at(error, "data.reason"), *message = text_at(error, "message");
    const json_t *restart = value_at(error, "data.restart");
    char *line = reason ? xasprintf("%s [%s]", message, reason) : xasprintf("%s", message);

    if (invocation->json && view_of(invocation)->print && !stream_is_asked_for(invocation)) {
        json_t *object = json_pack("{sO}", "error", error);

        print_json(object);
        json_decref(object);
    } else {
        print_lines(stdout, "", value_at(error, "data.changes"));
    }
    fflush(stdout);
    print_lines(stderr, "", value_at(error, "data.errors"));
    /* The first is the message. */
    for (size_t i = 1; i < json_array_size(restart); i++)
        print_line(stderr, "weirctl: ", json_string_value(json_array_get(restart, i)));
    print_error(status, line);
    free(line);
    return status;
}

static enum status report_refusal(const struct invocation *invocation, json_t *error)
{
    bool misused = json_integer_value(value_at(error, "code")) == RPC_INVALID_PARAMS;

    return report_error(invocation, misused ? STATUS_UNUSABLE : STATUS_REFUSED, error);
}

static enum status report_no_weir(const struct invocation *invocation, enum refusal reason,
                                  const char *cause)
{
    char *message = g_utf8_make_valid(cause, -1);
    json_t *error =
        json_pack("{ss s{ss}}", "message", message, "data", "reason", refusal_names[reason]);

    report_error(invocation, STATUS_UNUSABLE, error);
    json_decref(error);
    g_free(message);
    return STATUS_UNUSABLE;
}

/* A million rows would not fit in memory as one value. */
static void join_rows(struct request_session *session, const json_t *rows, bool last)
{
    if (!session->joined && (last || json_array_size(rows)))
        printf("{\"%s\": [", session->view->listing);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        fputs(session->joined++ ? ", " : "", stdout);
        json_dumpf(json_array_get(rows, i), stdout, JSON_ENSURE_ASCII);
    }
    if (last)
        puts("]}");
}

static void stream_rows(struct request_session *session, const json_t *rows, bool last)
{
    if (session->invocation->json && session->view->is_one_object)
        join_rows(session, rows, last);
    else if (session->invocation->json)
        for (size_t i = 0; i < json_array_size(rows); i++)
            print_json(json_array_get(rows, i));
    else if (json_array_size(rows) || last)
        table_add(&session->table, rows);
}

/* Makes the parameters ask for the next page. False if there is none. */
static bool advance(json_t *params, json_t *page, size_t rows)
{
    json_t *limit = json_object_get(params, "limit");
    bool more = value_at(page, "cursor") != NULL;

    if (more)
        json_object_set(params, "cursor", json_object_get(page, "cursor"));
    json_object_del(page, "cursor");
    json_integer_set(limit, json_integer_value(limit) - (json_int_t)rows);
    return more;
}

/* True if another page follows. */
static bool take_batch(struct request_session *session, json_t *page)
{
    const struct view *view = session->view;
    json_t *rows = view->listing ? json_object_get(page, view->listing) : NULL;
    bool more = rows && advance(session->invocation->params, page,
                                session->printed + json_array_size(rows));

    if (view->streamed)
        stream_rows(session, rows, !more);
    else if (session->result)
        json_array_extend(json_object_get(session->result, view->listing), rows);
    else
        session->result = json_incref(page);
    return more;
}

static json_t *ask_once(struct request_session *session, json_t *params, struct error *error)
{
    const struct invocation *invocation = session->invocation;

    if (!connection_send(session->connection, invocation->command->method, params, error))
        return NULL;

    char *line = connection_read(session->connection, error);

    if (line && invocation->json && session->view->streamed && !session->view->is_one_object)
        session->printed = print_and_cut_rows(line, session->view->listing);
    return connection_parse(line, error);
}

static json_t *ask(struct request_session *session, struct error *error)
{
    struct pieces pieces = {0};
    json_t *response = NULL;

    do {
        json_t *params = pieces_next(&pieces, session->invocation->params);

        json_decref(response);
        response = ask_once(session, params, error);
        json_decref(params);
    } while (pieces_go_on(&pieces, json_object_get(response, "result")));
    return response;
}

static void report_node(const struct invocation *invocation, const json_t *node, const json_t *own)
{
    bool is_dry = json_object_get(invocation->params, "dry_run");
    bool took = json_is_true(value_at(node, "took"));
    const json_t *changes = value_at(node, "result.changes");
    bool differs = is_dry && changes && !json_equal(changes, value_at(own, "changes"));
    const char *name = text_at(node, "name");
    char *line = !took     ? xasprintf("%s %s not take it: %s [%s]", name, is_dry ? "would" : "did",
                                       text_at(node, "problem"), text_at(node, "reason"))
                 : !is_dry ? xasprintf("%s took it", name)
                           : xasprintf("%s would take it%s", name,
                                       !differs                   ? ""
                                       : json_array_size(changes) ? ", with these changes:"
                                                                  : ", with no change");

    fflush(stdout);
    if (!took || !invocation->json)
        print_line(took ? stdout : stderr, took ? "node " : "warning: node ", line);
    if (differs && !invocation->json)
        print_lines(stdout, "  ", changes);
    free(line);
}

static enum status print_result(const struct request_session *session)
{
    const struct invocation *invocation = session->invocation;
    const json_t *nodes = value_at(session->result, "nodes");
    bool all_took = true;

    if (invocation->json)
        print_json(session->result);
    else if (!json_is_false(value_at(json_array_get(nodes, 0), "took")))
        session->view->print(session->result);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        report_node(invocation, json_array_get(nodes, i), session->result);
        all_took &= json_is_true(value_at(json_array_get(nodes, i), "took"));
    }
    if (!invocation->json && json_object_get(invocation->params, "dry_run"))
        puts("dry run: nothing has changed");
    /* A drain goes to every node unasked, and one that is down must not make it fail. */
    return all_took || !json_object_get(invocation->params, "cluster") ? STATUS_OK : STATUS_REFUSED;
}

static enum status converse(struct request_session *session)
{
    enum status status = STATUS_OK;
    struct error error;

    for (bool more = true; more && !ferror(stdout);) {
        json_t *response = ask(session, &error);
        json_t *result = json_object_get(response, "result");

        if (!response)
            return report_no_weir(session->invocation, REFUSAL_NO_ANSWER, error.text);
        if (!result)
            status = report_refusal(session->invocation, json_object_get(response, "error"));
        more = result && take_batch(session, result);
        json_decref(response);
    }
    return status == STATUS_OK && session->result ? print_result(session) : status;
}

static enum status listen_to(const struct invocation *invocation, FILE *connection)
{
    struct error error;
    json_t *refusal = NULL;
    enum status status = STATUS_OK;

    if (!stream_run(invocation, connection, &refusal, &error))
        status = refusal ? report_refusal(invocation, refusal)
                         : print_error(STATUS_UNUSABLE, error.text);
    json_decref(refusal);
    return status;
}

static enum status run_command(const struct invocation *invocation)
{
    const char *path = invocation->socket ? invocation->socket : DEFAULT_CONTROL_SOCKET;
    bool streams = stream_is_asked_for(invocation);
    bool no_timeout = streams || json_object_get(invocation->params, "wait");
    struct request_session session = {.invocation = invocation, .view = view_of(invocation)};
    struct error error;

    if (!upload_read(invocation, &error))
        return print_error(STATUS_UNUSABLE, error.text);
    session.table.columns = session.view->streamed;
    session.connection = connection_open(path, no_timeout, &error);
    if (!session.connection)
        return report_no_weir(invocation, REFUSAL_UNREACHABLE, error.text);

    enum status status = streams ? listen_to(invocation, session.connection) : converse(&session);

    json_decref(session.result);
    fclose(session.connection);
    return status;
}

int main(int argc, char **argv)
{
    struct invocation invocation;
    enum status status = STATUS_OK;
    struct error error;

    setlocale(LC_CTYPE, "");
    if (!parse_arguments(argc - 1, argv + 1, &invocation, &error)) {
        status = print_error(STATUS_UNUSABLE, error.text);
        print_help(stderr, &invocation);
    } else if (invocation.help) {
        print_help(stdout, &invocation);
    } else if (invocation.version) {
        puts("weirctl " WEIR_VERSION);
    } else {
        status = run_command(&invocation);
    }
    json_decref(invocation.params);
    if (fflush(stdout) != 0 || ferror(stdout))
        return print_error(STATUS_UNUSABLE, "cannot write to standard output");
    return status;
}
