#include <math.h>

#include "simulate/report.h"

/* Two panels side by side: the whole run, and its end, where policies differ. */
enum { WIDTH = 960, TOP = 64, PANEL_WIDTH = 390, PANEL_HEIGHT = 320, LEGEND_ROW = 20 };

/* Okabe and Ito's colours, which people with colour blindness can tell apart. */
static const char *const colours[MAX_POLICIES] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                  "#e69f00", "#56b4e9", "#000000", "#999933"};

struct axis {
    double from, to, step;
};

struct panel {
    double left;
    struct axis x, y;
    const char *title;
};

/* Covers the range with at most about seven round steps. */
static struct axis make_axis(double from, double to)
{
    double span = fmax(to - from, 0.5), step = pow(10, floor(log10(span / 7)));
    step *= span / step <= 7 ? 1 : span / step <= 14 ? 2 : span / step <= 35 ? 5 : 10;
    from = floor(from / step) * step;
    return (struct axis){from, fmax(ceil(to / step) * step, from + step), step};
}

static double x_of(const struct panel *panel, double value)
{
    return panel->left + PANEL_WIDTH * (value - panel->x.from) / (panel->x.to - panel->x.from);
}

static double y_of(const struct panel *panel, double value)
{
    return TOP + PANEL_HEIGHT * (panel->y.to - value) / (panel->y.to - panel->y.from);
}

static void add_line(struct buf *out, double x1, double y1, double x2, double y2,
                     const char *colour, int width)
{
    buf_printf(out,
               "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" stroke=\"%s\" "
               "stroke-width=\"%d\"/>\n",
               x1, y1, x2, y2, colour, width);
}

/* All text is kerf's own or a checked policy name, so none needs escaping. */
static void add_text(struct buf *out, double x, double y, const char *anchor, const char *text)
{
    buf_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor,
               text);
}

static void add_frame(const struct panel *panel, struct buf *out)
{
    double left = panel->left, bottom = TOP + PANEL_HEIGHT, middle = left + PANEL_WIDTH / 2.0;
    for (int i = 0; i <= lround((panel->x.to - panel->x.from) / panel->x.step); i++) {
        double value = panel->x.from + i * panel->x.step, x = x_of(panel, value);
        AUTO_FREE char *label = xprintf("%g", value);
        add_line(out, x, TOP, x, bottom, i ? "#e3e3e3" : "#555555", 1);
        add_text(out, x, bottom + 18, "middle", label);
    }
    for (int i = 0; i <= lround((panel->y.to - panel->y.from) / panel->y.step); i++) {
        double value = panel->y.from + i * panel->y.step, y = y_of(panel, value);
        AUTO_FREE char *label = xprintf("%g", value);
        add_line(out, left, y, left + PANEL_WIDTH, y, i ? "#e3e3e3" : "#555555", 1);
        add_text(out, left - 8, y + 4, "end", label);
    }
    add_text(out, middle, TOP - 12, "middle", panel->title);
    add_text(out, middle, bottom + 40, "middle", "GPU demand arrived (% of the cluster)");
    buf_printf(out, "<g transform=\"translate(%.1f %d) rotate(-90)\">\n", left - 46,
               TOP + PANEL_HEIGHT / 2);
    add_text(out, 0, 0, "middle", "GPU allocated (%)");
    buf_printf(out, "</g>\n");
}

static void add_curve(const struct report *report, const struct panel *panel,
                      const struct outcome *mean, int first_step, const char *colour,
                      struct buf *out)
{
    buf_printf(out, "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"2\" points=\"", colour);
    for (int i = first_step; i <= CURVE_STEPS; i++)
        buf_printf(out, "%.1f,%.1f ",
                   x_of(panel, report_percent(report, mean->figures.demand * i / CURVE_STEPS)),
                   y_of(panel, report_percent(report, mean->curve[i])));
    buf_printf(out, "\"/>\n");
}

void report_svg(const struct report *report, struct buf *out)
{
    enum { END_FROM = CURVE_STEPS * 2 / 3 };
    struct outcome means[MAX_POLICIES] = {0};
    double low = 100, high = 0;
    for (size_t i = 0; i < report->n_results; i++) {
        means[i] = report_mean(report, &report->results[i]);
        low = fmin(low, report_percent(report, means[i].curve[END_FROM]));
        high = fmax(high, report_percent(report, means[i].curve[CURVE_STEPS]));
    }
    double demand = report_percent(report, means[0].figures.demand);
    const struct panel panels[] = {
        {70, make_axis(0, demand), make_axis(0, 100), "The whole run"},
        {545, make_axis(demand * END_FROM / CURVE_STEPS, demand), make_axis(low, high),
         "Its last third, enlarged"},
    };
    int legend = TOP + PANEL_HEIGHT + 70, height = legend + LEGEND_ROW * (int)report->n_results;
    buf_printf(out,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
               "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\">\n"
               "<title>GPU allocation against arrived demand</title>\n"
               "<rect width=\"%d\" height=\"%d\" fill=\"#ffffff\"/>\n<g font-size=\"16\">\n",
               WIDTH, height, WIDTH, height, WIDTH, height);
    AUTO_FREE char *title =
        xprintf("GPU allocation against arrived demand, on %zu cards", report->workload->n_cards);
    add_text(out, WIDTH / 2.0, 26, "middle", title);
    buf_printf(out, "</g>\n");
    for (size_t p = 0; p < LENGTH(panels); p++) {
        add_frame(&panels[p], out);
        for (size_t i = report->n_results; i-- > 0;)
            add_curve(report, &panels[p], &means[i], p ? END_FROM : 0, colours[i], out);
    }
    for (size_t i = 0; i < report->n_results; i++) {
        double y = legend + LEGEND_ROW * (double)i;
        AUTO_FREE char *label = xprintf("%s: %.2f%% at the end", report->results[i].policy,
                                        report_percent(report, means[i].figures.allocated));
        add_line(out, 70, y - 4, 98, y - 4, colours[i], 3);
        add_text(out, 106, y, "start", label);
    }
    buf_printf(out, "</svg>\n");
}
