#include "gagent/status_page.h"

#include "common/admin/json_frame.h"
#include "common/admin/web_server.h"
#include "common/agent/report.h"

__asm__(".pushsection .rodata\n"
        ".hidden status_page_html\n"
        ".globl status_page_html\n"
        "status_page_html: .incbin \"" STATUS_PAGE_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char status_page_html[];

bool status_page_serve(struct agent *agent, const char *path, struct evhttp_request *request) {
    struct buffer body = { 0 };
    if (strcmp(path, "/") == 0)
        web_server_reply(request, HTTP_OK, WEB_HTML, bytes_of_text(status_page_html));
    else if (strcmp(path, "/status.json") == 0)
        web_server_reply_rendered(request, json_frame_render(report_status(agent, AUDIENCE_PUBLIC), &body),
                                  WEB_JSON, &body);
    else
        return false;
    return true;
}
