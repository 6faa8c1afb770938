#include "transfers/report.hpp"

#include <iomanip>
#include <ostream>

#include <memlane/transfer_settings.hpp>

#include "writers/figures.hpp"
#include "writers/json.hpp"
#include "writers/machine.hpp"

namespace memlane::bench::transfers {
namespace {

constexpr std::size_t kSmallestWithRate = 256 * kMiB;
/// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 2;

Json point_json(const Point& point) {
  Json routes = Json::array();
  for (const RouteTime& route : point.routes) {
    routes.push_back({{"name", route.name},
                      {"peer", route.is_peer},
                      {"seconds", route.samples > 0 ? Json(route.seconds) : Json()},
                      {"samples", route.samples},
                      {"error", or_null(route.error)}});
  }
  return {{"group", point.group},
          {"case", point.name},
          {"bytes", point.bytes},
          {"routes", routes},
          {"speedup", or_null(point.speedup())},
          {"behind", point.is_behind()}};
}

}  // namespace

void write_heading(const Results& results, std::ostream& out) {
  out << "\nMachine\n";
  write_machine(results.machine, out);
  out << "  copy threads: " << transfer_settings().threads.value_or(0) << "\n  sizes: up to "
      << size_text(results.max_size) << ", in regions of " << size_text(results.region_bytes)
      << '\n';
  if (!results.on_gpu) {
    out << "No GPU is in use: 'device' is the CPU, and the cases with pinned or managed memory are "
           "skipped.\n";
  }
  out.flush();
}

void write_points(std::span<const Point> points, std::ostream& out) {
  if (!points.empty()) out << '\n' << points.front().group << '\n';
  for (const Point& point : points) {
    out << "  " << point.name << std::setw(9) << size_text(point.bytes) << ':' << std::setw(7)
        << fixed(point.speedup(), 2) << " x as fast";
    for (const RouteTime& route : point.routes) {
      out << "; " << route.name << ' '
          << (route.samples > 0 ? fixed(route.seconds * 1e6, 2) + " us" : "FAILED");
      if (route.samples > 0 && point.bytes >= kSmallestWithRate) {
        out << " (" << fixed(static_cast<double>(point.bytes) / route.seconds / 1e9, 1) << " GB/s)";
      }
    }
    out << '\n';
  }
}

void write_json(const Results& results, std::ostream& out) {
  Json points = Json::array();
  for (const Point& point : results.points) points.push_back(point_json(point));
  const Json settings = {{"max_size", results.max_size},
                         {"region_bytes", results.region_bytes},
                         {"copy_threads", or_null(transfer_settings().threads)},
                         {"ring_bytes", or_null(transfer_settings().ring_bytes)}};
  out << to_text({{"format", "memlane_transfers"},
                  {"version", kFormatVersion},
                  {"machine", object_of(results.machine)},
                  {"settings", settings},
                  {"points", points},
                  {"pinned_requested_bytes", or_null(results.pinned_requested_bytes)},
                  {"pinned_reserved_bytes", or_null(results.pinned_reserved_bytes)},
                  {"idle_cores", or_null(results.idle_cores)},
                  {"failures", results.failures}})
      << '\n';
}

}  // namespace memlane::bench::transfers
